"""SmolLM2-135M-Instruct, with the template of a Mulligan checkpoint, behind llama.cpp and `transformers serve`."""

import asyncio
import shutil
from contextlib import aclosing

import pytest

from mulligan.core.errors import ContextFullError
from mulligan.core.messages import Message, ToolCall, ToolSpec, call_id
from mulligan.core.model import Request, Sampling
from mulligan.models.endpoint import EndpointModel
from mulligan.models.rendering import Renderer
from tests.support.real_servers import llama_server, transformers_server

CONTEXT = 512
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
TOOLS = (ToolSpec(name="get_stock", description="Units of a SKU in stock.", parameters=SCHEMA, effect="read"),)
SYSTEM = Message(role="system", content="You answer questions about a shop's stock.")


@pytest.fixture(scope="module")
def converter():
    return pytest.importorskip("tests.support.gguf_file")


@pytest.fixture(scope="module")
def checkpoint(converter, tmp_path_factory):
    return converter.as_checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("real") / "model")


@pytest.fixture(scope="module", params=["llama.cpp", "transformers"])
def ask(request, converter, checkpoint):
    if request.param == "transformers":
        pytest.importorskip("fastapi")
        pytest.importorskip("uvicorn")
        server = transformers_server(checkpoint, context=CONTEXT)
    elif shutil.which("llama-server"):
        server = llama_server(converter.write_gguf(checkpoint, checkpoint.with_suffix(".gguf")), context=CONTEXT)
    else:
        pytest.skip("llama-server is not on PATH")

    async def complete(history, tools, max_tokens):
        async with aclosing(EndpointModel(str(checkpoint), url, api_key=None, max_retries=0)) as model:
            return await model.complete(Request(history, tools, Sampling(temperature=0, max_tokens=max_tokens), 0))

    with server as url:
        yield lambda *history, tools=(), max_tokens=32: asyncio.run(complete(history, tools, max_tokens))
    checkpoint.with_suffix(".gguf").unlink(missing_ok=True)


def user(text):
    return Message(role="user", content=text)


def shown_calls():
    """The model was never trained to call tools, but it copies examples."""
    history = [SYSTEM]
    for sku in ("A17", "B40", "C52"):
        call = ToolCall(name="get_stock", arguments={"sku": sku}, id=call_id(len(history), 0))
        result = Message(role="tool", content="2", tool_call_id=call.id)
        history += [user(f"Look up {sku}."), Message(role="assistant", tool_calls=(call,)), result]
        history += [Message(role="assistant", content="2")]
    return history


def test_text(ask):
    done = ask(user("What is the capital of France?"))
    assert "Paris" in done.message.content
    assert done.finish == "stop"
    assert 0 < done.usage.sampled_tokens < 32


def test_a_tool_call_from_the_prompt_that_training_renders(ask, checkpoint):
    history = [*shown_calls(), user("Look up D63.")]
    done = ask(*history, tools=TOOLS, max_tokens=48)
    assert [str(call) for call in done.message.tool_calls] == ['get_stock(sku="D63")']
    assert done.usage.prompt_tokens == len(Renderer.load(str(checkpoint)).prompt(history, TOOLS))


def test_a_call_that_is_cut_never_runs(ask):
    done = ask(*shown_calls(), user("Look up D63."), tools=TOOLS, max_tokens=12)
    assert (done.finish, done.message.tool_calls, done.usage.sampled_tokens) == ("length", (), 12)


def test_a_malformed_call_in_the_history_is_accepted(ask):
    broken = Message(role="assistant", content='<tool_call>{"name": "get_stock", "argu</tool_call>', malformed="JSON")
    done = ask(SYSTEM, user("Look up A17."), broken, user("Error: bad JSON"), tools=TOOLS, max_tokens=4)
    assert done.usage.sampled_tokens > 0


def test_a_full_context(ask):
    with pytest.raises(ContextFullError):
        ask(user("word " * 2 * CONTEXT))


def test_a_prompt_that_fits_is_answered_though_the_longest_reply_would_not(ask):
    assert "Paris" in ask(user("What is the capital of France?"), max_tokens=4 * CONTEXT).message.content
