"""Reads a chat completion in any of the dialects of OpenAI-compatible servers."""

import json
from collections.abc import Sequence
from typing import Any

from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.model import Completion, Usage
from mulligan.core.record import storable
from mulligan.models.parsing import (
    CLOSE_CALL,
    OPEN_CALL,
    MalformedCallError,
    checked_call,
    hermes_calls,
    parse_turn,
    read_json,
    split_reasoning,
)

_UNFINISHED = ("error", "abort", "content_filter")


def read_completion(reply: Any, tools: Sequence[ToolSpec]) -> Completion | None:
    """None if the reply holds no turn of the model's own."""
    match reply:
        case {"choices": [{"message": dict(message)} as choice, *_]} if choice.get("finish_reason") not in _UNFINISHED:
            cut = choice.get("finish_reason") == "length"
            return Completion(
                _message(message, tools, cut=cut), "length" if cut else "stop", _usage(reply.get("usage"))
            )
    return None


def _message(message: dict[str, Any], tools: Sequence[ToolSpec], *, cut: bool) -> Message:
    inline_reasoning, text = split_reasoning(_text(message.get("content") or message.get("refusal")))
    reasoning = _text(message.get("reasoning_content") or message.get("reasoning") or inline_reasoning).strip()
    entries = message.get("tool_calls") or []
    attempts = [_name_and_arguments(entry) for entry in (entries if isinstance(entries, list) else [entries])]
    if cut:
        return Message(role="assistant", content=_raw_text(text, attempts), reasoning=reasoning)
    if tools and not attempts:  # a server without a parser for this model leaves calls in the text
        return parse_turn(text, hermes_calls, reasoning=reasoning)
    try:
        calls = tuple(_call(name, arguments) for name, arguments in attempts)
    except MalformedCallError as error:
        return Message(role="assistant", content=_raw_text(text, attempts), reasoning=reasoning, malformed=str(error))
    return Message(role="assistant", content=text.strip(), reasoning=reasoning, tool_calls=calls)


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text") if isinstance(part, dict) else part) for part in content)
    return storable(content) if isinstance(content, str) else ""


def _name_and_arguments(entry: object) -> tuple[object, object]:
    match entry:
        case {"function": dict(function)} | dict(function):
            return function.get("name"), function.get("arguments")
    return None, entry


def _call(name: object, arguments: object) -> ToolCall:
    if isinstance(arguments, str):
        return checked_call(name, read_json(arguments.strip() or "{}"))
    return checked_call(name, {} if arguments is None else arguments)


def _raw_text(text: str, attempts: Sequence[tuple[object, object]]) -> str:
    """Calls as plain text, since some servers refuse every request whose history holds a broken call."""
    lines = [text]
    for name, arguments in attempts:
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        lines.append(f'{OPEN_CALL}{{"name": {json.dumps(name)}, "arguments": {written}}}{CLOSE_CALL}')
    return storable("\n".join(lines).strip())


def _usage(usage: object) -> Usage:
    counts = {key: max(n, 0) for key, n in usage.items() if isinstance(n, int)} if isinstance(usage, dict) else {}
    prompt, sampled = counts.get("prompt_tokens", 0), counts.get("completion_tokens", 0)
    if prompt:  # some servers count reasoning in the total alone
        sampled = max(sampled, counts.get("total_tokens", 0) - prompt)
    return Usage(calls=1, prompt_tokens=prompt, sampled_tokens=sampled)
