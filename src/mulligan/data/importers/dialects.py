"""Tells the spellings of a message apart, and reads those that are not plain chat: ShareGPT, LangChain, Responses."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from mulligan.data.importers.chat import read_call, read_message
from mulligan.data.importers.log import LoggedCall, Turn, UnreadableError, first, listed, mapping, text
from mulligan.models.parsing import OPEN_CALL, MalformedCallError, hermes_calls, parse_turn, read_json, split_reasoning

CONVERSATION_KEYS = ("messages", "conversations", "conversation", "traj", "history", "chat_history", "trajectory")
_LANGCHAIN_TYPE = re.compile(r"(human|ai|system|tool|function|chat)(?:message(?:chunk)?)?", re.IGNORECASE)
_RESPONSES_TYPE = re.compile(r"reasoning|item_reference|\w+_call(?:_output)?|mcp_\w+")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking")
_TOOL_RESPONSE = re.compile(r"<tool_response>\s?(.*?)\s?</tool_response>", re.DOTALL)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys().isdisjoint(CONVERSATION_KEYS) and _dialect(value) is not None


def read_turns(messages: Iterable[Any]) -> tuple[str, list[Turn]]:
    """The name of the messages' format, and their turns."""
    format, turns = "openai-chat", list[Turn]()
    open_turn = False  # Responses logs one turn as several items: its reasoning, its words and each call
    for number, message in enumerate(messages, 1):
        dialect = _dialect(message) if isinstance(message, dict) else None
        if dialect is None:
            raise UnreadableError(f"message {number} has no role", "unknown_role")
        format = format if dialect == "openai-chat" else dialect
        for turn in _READERS[dialect](message):
            is_item = dialect == "openai-responses" and "role" not in message
            if turn.role == "assistant" and turns and turns[-1].role == "assistant" and (is_item or open_turn):
                _extend(turns[-1], turn)
            else:
                turns.append(turn)
            open_turn = is_item
    return format, turns


def _dialect(message: dict[str, Any]) -> str | None:
    kind = message.get("type")
    if isinstance(kind, str):
        if (kind == "constructor" and "kwargs" in message) or _LANGCHAIN_TYPE.fullmatch(kind):
            return "langchain" if "role" not in message or kind.lower().startswith("chat") else "openai-chat"
        if "role" not in message and _RESPONSES_TYPE.fullmatch(kind):
            return "openai-responses"
    if "role" not in message:
        return "sharegpt" if "from" in message else None
    if message["role"] in ("function_call", "tool_call"):
        return "sharegpt"
    content = message.get("content")
    if isinstance(content, list) and any(mapping(part).get("type") in _ANTHROPIC_BLOCKS for part in content):
        return "anthropic"
    return "openai-chat"


def _extend(turn: Turn, more: Turn) -> None:
    turn.content = "\n".join(filter(None, (turn.content, more.content)))
    turn.reasoning = "\n".join(filter(None, (turn.reasoning, more.reasoning)))
    turn.calls += more.calls
    turn.omission = turn.omission or more.omission


def _langchain(message: dict[str, Any]) -> Iterator[Turn]:
    fields = mapping(first(message, "kwargs", "data")) or message
    names = listed(message.get("id"), "id")[-1:] if message["type"] == "constructor" else [message["type"]]
    kind = _LANGCHAIN_TYPE.fullmatch(text(next(iter(names), None)))
    extra = mapping(fields.get("additional_kwargs"))
    calls = [*listed(fields.get("tool_calls"), "tool_calls"), *listed(fields.get("invalid_tool_calls"), "tool_calls")]
    role = fields.get("role") or (kind and kind[1])
    # A message's own id is not that of a call.
    return read_message(extra | fields | {"role": role, "id": None, "tool_calls": calls or extra.get("tool_calls")})


def _responses(item: dict[str, Any]) -> Iterator[Turn]:
    match item["type"]:
        case "function_call_output" | "custom_tool_call_output":
            return read_message(item | {"role": "tool"})
        case "function_call":
            return read_message({"role": "assistant", "tool_calls": [item]})
        case "custom_tool_call":  # it takes free text
            call = item | {"arguments": {"input": item.get("input")}}
            return read_message({"role": "assistant", "tool_calls": [call]})
        case "reasoning":
            return read_message({"role": "assistant", "reasoning": item.get("content") or item.get("summary")})
    return read_message({"role": "assistant", "content": [{"type": item["type"]}]})  # a tool that the server ran


def _sharegpt(message: dict[str, Any]) -> Iterator[Turn]:
    role, value = first(message, "from", "role"), first(message, "value", "content")
    if role in ("function_call", "tool_call"):
        yield _function_call(text(value))
        return
    for turn in read_message(message | {"role": role, "content": value}):
        if turn.role == "assistant" and OPEN_CALL in turn.content:
            yield _tagged_calls(turn.content)
        elif turn.role == "tool" and (bodies := _TOOL_RESPONSE.findall(turn.content)):
            for body in bodies:
                yield from read_message({"role": "tool", "content": body})
        else:
            yield turn


def _function_call(value: str) -> Turn:
    """One call or a list of them, as JSON."""
    if OPEN_CALL in value and not value.lstrip().startswith(("{", "[")):
        return _tagged_calls(value)
    reasoning, written = split_reasoning(value)
    try:
        entries = read_json(written.strip())
    except MalformedCallError as error:
        return Turn("assistant", written, reasoning.strip(), malformed=str(error))
    calls = [read_call(entry) for entry in (entries if isinstance(entries, list) else [entries])]
    return Turn("assistant", reasoning=reasoning.strip(), calls=calls)


def _tagged_calls(value: str) -> Turn:
    reasoning, written = split_reasoning(value)
    message = parse_turn(written, hermes_calls, reasoning=reasoning)
    calls = [LoggedCall("", call.name, call.arguments) for call in message.tool_calls]
    return Turn("assistant", message.content, message.reasoning, calls, message.malformed)


_READERS = {
    "openai-chat": read_message,
    "anthropic": read_message,
    "openai-responses": _responses,
    "langchain": _langchain,
    "sharegpt": _sharegpt,
}
