"""Tokenizers with real chat templates, and a conversation to render with them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.models.rendering import Renderer

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
SPECIAL = r"<[|\uff5c][\w\u2581]+[|\uff5c]>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"


def tokenizer_for(name):
    """One token a byte, with the control tokens that TRL's copy of the template uses."""
    template = (TEMPLATES / f"{name}.jinja").read_text()
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(sorted(set(re.findall(SPECIAL, template))))
    backend.add_tokens(sorted(set(re.findall(r"</?(?:think|tool_call|tool_response)>", template))))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template)


@cache
def renderer_for(name):
    return Renderer(tokenizer_for(name))


def tool(name, description="", required=(), **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return ToolSpec(name=name, description=description, parameters=parameters, effect="read")


def user(text):
    return Message(role="user", content=text)


def assistant(text="", *skus, **fields):
    calls = [ToolCall(name="get_stock", arguments={"sku": sku}, id=f"call0000{n}") for n, sku in enumerate(skus)]
    return Message(role="assistant", content=text, tool_calls=tuple(calls), **fields)


def result(text):
    return Message(role="tool", content=text, tool_call_id="call00000")


TOOLS = (tool("get_stock", "Units of a SKU in stock.", required=["sku"], sku={"type": "string"}),)
CHAT = (
    Message(role="system", content="You run a shop."),
    user("How many A17?"),
    assistant("", "wrong"),
    result("unknown_sku"),
    assistant("", "17"),
    result("2"),
    assistant("Two are left."),
)
