"""From the text of an assistant turn to its reasoning, prose and tool calls."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.record import storable

MAX_NESTING = 32
OPEN_CALL, CLOSE_CALL = "<tool_call>", "</tool_call>"

CallFormat = Callable[[str, Sequence[ToolSpec]], tuple[str, list[ToolCall]]]
"""Splits text into its prose and its calls, or raises `MalformedCallError`."""


class MalformedCallError(ValueError):
    """Why an attempted call cannot be read, in words that the agent can be shown."""


def parse_turn(text: str, call_format: CallFormat, tools: Sequence[ToolSpec] = (), *, reasoning: str = "") -> Message:
    text, reasoning = storable(text).strip(), storable(reasoning).strip()
    try:
        prose, calls = call_format(text, tools)
    except MalformedCallError as error:
        return Message(role="assistant", content=text, reasoning=reasoning, malformed=str(error))
    return Message(role="assistant", content=prose.strip(), reasoning=reasoning, tool_calls=tuple(calls))


def split_reasoning(text: str, *, opened: bool = False) -> tuple[str, str]:
    """The reasoning that a turn starts with, and the rest. `opened` says that the prompt wrote the opening tag."""
    thought = re.match(r"\s*<think>(.*?)</think>", f"<think>{text}" if opened else text, re.DOTALL)
    return (thought[1], thought.string[thought.end() :]) if thought else ("", text)


def checked_call(name: object, arguments: object) -> ToolCall:
    """A call that can be run, stored and rendered again."""
    if not isinstance(name, str) or not name:
        raise MalformedCallError("the call has no name")
    if not isinstance(arguments, dict):
        raise MalformedCallError("the arguments are not a JSON object")
    _check_storable([name, arguments], MAX_NESTING)
    return ToolCall(name=name, arguments=arguments)


def read_json(text: str) -> Any:
    value, rest = _take_json(text)
    if rest:
        raise MalformedCallError("there is text after the JSON")
    return value


def hermes_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """`<tool_call>{"name": ..., "arguments": ...}</tool_call>`: Qwen2.5, Qwen3 and the text protocol."""

    def take_call(body: str) -> tuple[ToolCall, str]:
        value, rest = _take_json(body)
        return _call_from_object(value, "arguments"), rest

    return _tagged_calls(text, take_call)


def xml_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """`<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`: Qwen3.5 and later."""

    def take_call(body: str) -> tuple[ToolCall, str]:
        function = re.match(r"\s*<function=([^>\n]*)>", body)
        if not function:
            raise MalformedCallError("the call does not start with <function=NAME>")
        schemas = {tool.name: tool.parameters for tool in tools}.get(function[1], {}).get("properties", {})
        arguments, rest = {}, body[function.end() :]
        while parameter := _XML_PARAMETER.match(rest):
            arguments[parameter[1]] = _typed(parameter[2], schemas.get(parameter[1]))
            rest = rest[parameter.end() :]
        return checked_call(function[1], arguments), _after("</function>", rest)

    return _tagged_calls(text, take_call)


def llama_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """A turn that is one bare `{"name": ..., "parameters": ...}`: Llama 3.1 and 3.2."""
    if not re.search(r'<\|python_tag\|>|"name"\s*:\s*"[^"]*"\s*,\s*"(parameters|arguments)"', text):
        return text, []
    return "", [_call_from_object(read_json(text.removeprefix("<|python_tag|>")), "parameters")]


def mistral_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """`[TOOL_CALLS][{"name": ..., "arguments": ...}]`: Mistral-Nemo."""
    prose, marker, rest = text.partition("[TOOL_CALLS]")
    if not marker:
        return text, []
    values = read_json(rest)
    if not isinstance(values, list) or not values:
        raise MalformedCallError("the calls are not a JSON list")
    return prose, [_call_from_object(value, "arguments") for value in values]


def mistral_args_calls(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall]]:
    """`[TOOL_CALLS]name[ARGS]{...}`, once for each call: later Mistral models."""
    prose, marker, _ = text.partition("[TOOL_CALLS]")
    calls, rest = [], text[len(prose) :]
    while rest:
        name, _, body = _after(marker, rest).partition("[ARGS]")
        arguments, rest = _take_json(body)
        calls.append(checked_call(name, arguments))
    return prose, calls


CALL_FORMATS: tuple[CallFormat, ...] = (hermes_calls, xml_calls, llama_calls, mistral_calls, mistral_args_calls)

# Values are not escaped, so a closing tag counts only where the next tag follows it.
_XML_PARAMETER = re.compile(r"\s*<parameter=([^>\n]*)>\n?(.*?)\n?</parameter>(?=\s*<(parameter=|/function>))", re.S)
_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def _tagged_calls(text: str, take_call: Callable[[str], tuple[ToolCall, str]]) -> tuple[str, list[ToolCall]]:
    """Each call is read to its own end before the closing tag is looked for, so a string may contain that tag."""
    prose, calls = "", []
    while OPEN_CALL in text:
        before, _, body = text.partition(OPEN_CALL)
        call, rest = take_call(body)
        prose, text = prose + before, _after(CLOSE_CALL, rest)
        calls.append(call)
    if CLOSE_CALL in prose + text:
        raise MalformedCallError(f"{OPEN_CALL} is missing")
    return prose + text, calls


def _after(tag: str, text: str) -> str:
    if not text.lstrip().startswith(tag):
        raise MalformedCallError(f"{tag} is missing")
    return text.lstrip().removeprefix(tag)


def _take_json(text: str) -> tuple[Any, str]:
    text = text.lstrip()
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        raise MalformedCallError(f"invalid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise MalformedCallError("the JSON is nested too deeply, or holds a number that is too long") from None
    return value, text[end:].lstrip()


def _call_from_object(value: object, arguments_key: str) -> ToolCall:
    if not isinstance(value, dict):
        raise MalformedCallError("the call is not a JSON object")
    if arguments_key not in value and value.keys() - {"name"}:
        raise MalformedCallError(f'the call has no "{arguments_key}"')
    return checked_call(value.get("name"), value.get(arguments_key, {}))


def _typed(text: str, schema: object) -> Any:
    """XML does not quote strings, so only the schema can tell the string "7" from the number."""
    types = _types(schema)
    try:
        value = read_json(_PYTHON_CONSTANTS.get(text, text))
    except MalformedCallError:
        return text
    return text if "string" in types and not (value is None and "null" in types) else value


def _types(schema: object) -> list[object]:
    if not isinstance(schema, dict):
        return []
    declared = schema.get("type")
    options = [name for option in schema.get("anyOf", ()) for name in _types(option)]
    return [*declared, *options] if isinstance(declared, list) else [declared, *options]


def _check_storable(value: object, depth_left: int) -> None:
    if depth_left < 0:
        raise MalformedCallError("the arguments are nested too deeply")
    if isinstance(value, float) and not math.isfinite(value):
        raise MalformedCallError("a number is not finite")
    if isinstance(value, str) and storable(value) != value:
        raise MalformedCallError("a string is not valid Unicode")
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(item, depth_left - 1)
