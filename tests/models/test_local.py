import asyncio
from contextlib import aclosing

from mulligan.core.model import Guidance, Request, Sampling, TokenTrace, Usage
from mulligan.models.local import LocalModel
from tests.models.chats import CHAT, TOOLS, renderer_for, user

CALL = '<tool_call>{"name": "get_stock", "arguments": {"sku": "A17"}}</tool_call>'
RENDERER = renderer_for("smollm2")


class ScriptedEngine:
    """Samples its text as far as the first stop token."""

    def __init__(self, text):
        self.ids = RENDERER.tokenizer.encode(text)
        self.stop_ids = {RENDERER.tokenizer.convert_tokens_to_ids("<s>")}

    async def generate(self, prompt_ids, *, sampling, seed, stop_ids):
        length = next((index + 1 for index, id_ in enumerate(self.ids) if id_ in stop_ids), len(self.ids))
        return TokenTrace(tuple(prompt_ids), tuple(self.ids[:length]), (0.0,) * length, weights_version=0)


def complete(text, guidance=None):
    request = Request(CHAT[:4], TOOLS, Sampling(), seed=0, guidance=guidance)
    return asyncio.run(LocalModel(RENDERER, ScriptedEngine(text)).complete(request))


def test_a_finished_turn_is_parsed_and_keeps_its_tokens():
    completion = complete(f"{CALL}<|im_end|>more")
    assert completion.finish == "stop"
    assert [str(call) for call in completion.message.tool_calls] == ['get_stock(sku="A17")']
    assert completion.tokens.prompt_ids == RENDERER.prompt(CHAT[:4], TOOLS)
    prompt_tokens = len(completion.tokens.prompt_ids)
    assert completion.usage == Usage(calls=1, prompt_tokens=prompt_tokens, sampled_tokens=len(CALL) + 1)


def test_the_engines_own_stop_token_ends_a_turn():
    completion = complete("Two.<s>more")
    assert (completion.message.content, completion.finish) == ("Two.", "stop")


def test_a_turn_cut_by_the_length_limit_never_runs():
    completion = complete(CALL)
    assert (completion.message.content, completion.message.tool_calls, completion.finish) == (CALL, (), "length")


def test_guidance_reaches_the_prompt():
    completion = complete("Two.<|im_end|>", Guidance(text="Try 17.", position=4))
    assert RENDERER.decode(completion.tokens.prompt_ids).endswith("user\nTry 17.<|im_end|>\n<|im_start|>assistant\n")


def test_a_real_model_answers():
    async def ask():
        async with aclosing(LocalModel.load("HuggingFaceTB/SmolLM2-135M-Instruct")) as model:
            question = user("What is the capital of France?")
            return await model.complete(Request((question,), (), Sampling(temperature=0, max_tokens=16), seed=0))

    completion = asyncio.run(ask())
    assert completion.finish == "stop"
    assert "Paris" in completion.message.content
