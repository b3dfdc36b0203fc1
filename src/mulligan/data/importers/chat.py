"""Reads messages with a role and content: those of OpenAI and Anthropic, and all that are modelled on them."""

import re
from collections.abc import Iterator
from typing import Any

from mulligan.core.messages import Role
from mulligan.data.importers.log import LoggedCall, Turn, UnreadableError, first, listed, mapping, text

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "agent", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response", "function_response"), "tool"),
}
_ERROR_TEXT = re.compile(r'\s*(?:error\b|\{\s*"error"\s*:\s*(?:true|"[^"]|\{\s*"))', re.IGNORECASE)
_TEXT_PARTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")


def read_message(message: dict[str, Any]) -> Iterator[Turn]:
    """One turn, or several where a user's message carries tool results."""
    role = _ROLES.get(text(message.get("role")).strip().lower())
    if role is None:
        raise UnreadableError(f"a message has the role {text(message.get('role'))[:40]!r}", "unknown_role")
    if role == "tool":
        yield _result(message)
        return
    turn, results = Turn(role), list[Turn]()
    _read_content(first(message, "content", "refusal"), turn, results)
    if role != "system":
        entries = listed(message.get("tool_calls"), "tool_calls") or filter(None, [message.get("function_call")])
        turn.calls = [read_call(entry) for entry in entries] or turn.calls  # LangChain has both, for the same calls
    if role == "assistant":
        turn.reasoning = turn.reasoning or _plain(first(message, "reasoning_content", "reasoning"))
        turn.malformed = text(message.get("malformed") or None)
        turn.context_only = message.get("weight") == 0
        if message.get("audio"):
            turn.omission = "non_text_content"
        if "messages" in mapping(message.get("context")) or message.get("by_loop"):  # exported from a user's own loop
            turn.omission = "other_context"
    said = [turn] if turn.content or turn.calls or not results else []
    yield from [*said, *results] if role == "assistant" else [*results, *said]


def read_call(entry: object) -> LoggedCall:
    if not isinstance(entry, dict):
        return LoggedCall("", None, entry)
    function = mapping(first(entry, "function", "custom")) or entry
    return LoggedCall(
        text(first(entry, "call_id", "tool_call_id", "id")),
        first(function, "name", "function_name"),
        first(function, "arguments", "args", "input", "kwargs", "parameters"),
    )


def _result(fields: dict[str, Any]) -> Turn:
    turn = Turn("tool", call_id=text(first(fields, "tool_call_id", "tool_use_id", "call_id", "id")))
    turn.tool = text(fields.get("name"))
    content = first(fields, "content", "output", "error")
    if isinstance(content, list) and not _are_parts(content):  # a tool's own list, not a list of parts
        content = text(content)
    _read_content(content, turn, [])
    flagged = fields.get("is_error") or fields.get("error") or fields.get("status") in ("error", "failed")
    turn.failed = bool(flagged or _ERROR_TEXT.match(turn.content))
    return turn


def _are_parts(content: list[Any]) -> bool:
    kinds = [text(mapping(part).get("type")) for part in content]
    media = ("image", "audio", "video", "file", "document")
    return bool(kinds) and all(kinds) and any(kind in _TEXT_PARTS or any(m in kind for m in media) for kind in kinds)


def _plain(content: object) -> str:
    turn = Turn("assistant")
    _read_content(content, turn, [])
    return turn.content


def _read_content(content: object, turn: Turn, results: list[Turn]) -> None:
    if isinstance(content, dict) and _are_parts([content]):
        content = [content]
    if not isinstance(content, list):
        turn.content = text(content)
        return
    words, thoughts = [], []
    for part in content:
        match part:
            case {"type": "tool_use" | "tool_call" | "function_call"} if turn.role in ("assistant", "user"):
                turn.calls.append(read_call(part))
            case {"type": "tool_result"} if turn.role != "tool":
                results.append(_result(part))
            case {"type": "thinking" | "reasoning"}:
                thoughts.append(_plain(first(part, "thinking", "reasoning", "text", "summary")))
            case {"type": "redacted_thinking"} | None:
                pass  # encrypted, so no model that is trained here could have read it
            case {"type": "refusal"}:
                words.append(text(part.get("refusal")))
            case dict() if part.get("type") in _TEXT_PARTS or ("text" in part and "type" not in part):
                words.append(text(part.get("text")))
            case dict():
                words.append(f"[{text(part.get('type'))[:40] or 'attachment'}]")
                turn.omission = "non_text_content"
            case _:
                words.append(text(part))
    turn.content, turn.reasoning = "\n".join(filter(None, words)), "\n".join(filter(None, thoughts))
