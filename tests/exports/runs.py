"""Runs made by hand, with a unique marker in every message, and tokenizers with real chat templates."""

import json
import re
from functools import cache

from transformers import AutoTokenizer, LlamaConfig

from mulligan.core.episode import Episode, Review, Verdict
from mulligan.core.messages import Message, ToolCall, call_id
from mulligan.core.skills import Diagnosis
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, note
from mulligan.store import Store
from mulligan.store.findings import Basis
from tests.models.chats import SPECIAL, TEMPLATES, tool

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = (
    tool("get_stock", "Units in stock.", required=["sku"], sku={"type": "string"}),
    tool("order", "Orders units.", required=["item"], item={"type": "string"}, units={"type": "integer"}),
)


def event(kind, author, role, text="", **fields):
    return Event(kind=kind, author=author, message=Message(role=role, content=text, **fields))


def opening(prompt="zqask", system="zqsystem", tools=TOOLS):
    root = event("prompt", "environment", "system", system).model_copy(update={"tools": tools})
    return root, event("prompt", "user", "user", prompt)


def say(text, kind="action", **fields):
    return event(kind, "policy", "assistant", text, **fields)


def ask(*skus, text="", **fields):
    calls = [ToolCall(name="get_stock", arguments={"sku": sku}) for sku in skus]
    return say(text, tool_calls=tuple(calls), **fields)


def order(item, **arguments):
    return say("", tool_calls=(ToolCall(name="order", arguments={"item": item, **arguments}),))


def result(text, error=None):
    answer = event("result", "environment", "tool", text, tool_call_id="?")
    return answer.model_copy(update={"error": error})


def reply(text):
    return event("reply", "user", "user", text)


def with_unique_ids(path):
    """As the agent loop gives them. Some templates look a result's tool up by its id."""
    asked = 0
    for index, step in enumerate(path):
        message = step.message
        asked = index if message.tool_calls else asked
        calls = tuple(call.model_copy(update={"id": call_id(asked, n)}) for n, call in enumerate(message.tool_calls))
        answers = message.tool_call_id and call_id(asked, index - asked - 1)
        yield step.model_copy(
            update={"message": message.model_copy(update={"tool_calls": calls, "tool_call_id": answers})}
        )


def episode(id, path, outcome="passed", family="default", **fields):
    verdict = Verdict(outcome=outcome, stop_reason="answered", score=float(outcome == "passed"))
    task = Task(id=id, prompt=path[1].message.content, family=family)
    defaults = {"job": "", "method": "collect", "environment": "shop", "model": "clerk", "verdict": verdict}
    return Episode(id=id, task=task, split="train", path=tuple(with_unique_ids(path)), **defaults | fields)


def write_run(run, episodes, address=None):
    """Trains every turn whose marker starts with `zqgood`."""
    with Store.open(run, "create") as store:
        job = store.jobs.start("collect", {}, address or {})
        for one in episodes:
            trained = tuple(index for index, step in enumerate(one.path) if "zqgood" in step.to_json())
            review = Review(trained=trained, scope="recorded" if one.recorded else "executed")
            store.add(one.model_copy(update={"job": job}), review if one.passed else Review(rejection="failed"))
    return run


def diagnose(run, id, message_index):
    with Store.open(run, "write") as store:
        diagnosis = Diagnosis(message_index=message_index, cause="wrong_plan", evidence="Too soon.")
        store.findings.add_diagnosis(id, diagnosis, Basis())


def markers(value):
    return re.findall(r"zq[a-z]+", value if isinstance(value, str) else json.dumps(value))


def good(episodes):
    return sorted(marker for one in episodes for marker in markers(one.to_json()) if marker.startswith("zqgood"))


def read(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


RECOVERY = episode(
    "recovery",
    [
        *opening(),
        ask("zqwrong"),
        result("zqunknown", error="refused"),
        ask("zqgoodcall"),
        result("zqtwo"),
        say('<tool_call>{"name": zqmalformed', malformed="not JSON"),
        event("result", "environment", "user", "zqunreadable"),
        ask("zqinterrupted", kind="interrupted"),
        result("zqnotrun"),
        note("zqcorrection"),
        order("zqgoodorder", units=3),
        result("zqordered"),
        say("zqgoodanswer"),
    ],
    method="ur",
    parent="failure",
    branch=4,
)
IMPORTED = episode(
    "imported",
    [
        *opening("zqhello", system="", tools=()),
        say("zqgoodgreeting"),
        event("aside", "user", "assistant", "zqaside"),
        event("aside", "environment", "tool", "zqasideresult"),
        reply("zqthanks"),
        say("zqgoodfarewell"),
    ],
)
BUSY = episode(
    "busy",
    [
        *opening("zqboth"),
        ask("zqgoodfirst", "zqgoodsecond", text="zqgoodprose"),
        result("zqone"),
        result("zqother"),
        say("zqgoodsummary"),
    ],
)
THINKING = episode(
    "thinking",
    [
        *opening("zqponder"),
        ask("zqrash", reasoning="zqbadthought"),
        result("zqnothing", error="refused"),
        say("zqgoodearly", reasoning="zqgoodthought"),
        reply("zqmore"),
        say("zqgoodlate", reasoning="zqgoodagain"),
    ],
)


@cache
def tokenizer_with(name):
    """SmolLM2's tokenizer, with another template of TRL's and the tokens that it needs."""
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    if name != "smollm2":
        tokenizer.chat_template = (TEMPLATES / f"{name}.jinja").read_text()
        tokenizer.add_tokens(sorted(set(re.findall(SPECIAL, tokenizer.chat_template))), special_tokens=True)
        tokenizer.add_tokens(sorted(set(re.findall(r"</?(?:think|tool_call|tool_response)>", tokenizer.chat_template))))
    if name == "llama3_1":
        tokenizer.add_special_tokens({"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"})
    return tokenizer


def save_model(folder, name, window=2048):
    """A tokenizer, and the config of a tiny model."""
    tokenizer = tokenizer_with(name)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=window, **sizes)
    config.architectures = ["LlamaForCausalLM"]
    config.save_pretrained(folder)
    return folder
