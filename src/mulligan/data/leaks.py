"""Finds private knowledge in text that will be trained on or shown as context. Paraphrase can escape it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mulligan.core.contexts import context_at
from mulligan.core.messages import Message
from mulligan.core.record import as_text
from mulligan.core.tree import Event, Path
from mulligan.core.values import names_in

QUOTE_LENGTH = 6
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # in Japanese and Chinese, each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_QUANTITY = re.compile(r"(\d+)[a-z]{1,3}")
_MENTION = re.compile(
    r"\b(?:the|this|that|your|my|a) (?:\w+ )?(hint|guidance|skill|reflection|lesson)s?\b"
    r"|\b(?:the|this|that) (advice|tip)\b|\bas (instructed|advised|hinted)\b"
    r"|\b(?:my|the) (?:previous|last|earlier) (trial|attempt)s?\b"
)


@dataclass(frozen=True)
class Leak:
    reason: str
    detail: str


def find_leak(path: Path, written: list[int], guidance: str, hidden: str) -> Leak | None:
    """Check the messages at `written`, each against what was visible before it."""
    names = {name.casefold() for name in names_in(guidance)}
    for index in written:
        if leak := _check(path[index], _visible_at(path, index), guidance.casefold(), names, hidden.casefold()):
            return Leak(leak.reason, f"message {index} {leak.detail}")
    return None


def find_unseen_argument(path: Path, index: int, hidden: str) -> Leak | None:
    """Check the calls at `index` where earlier calls were scripted. Those, and errors that echo them, show nothing."""

    def without(event: Event, **blanks: object) -> Event:
        return event.model_copy(update={"message": event.message.model_copy(update=blanks)})

    seen = tuple(without(e, content="") if e.error else without(e, tool_calls=()) for e in _visible_at(path, index))
    leak = _check(without(path[index], content=""), seen, "", set(), hidden.casefold())
    return leak and Leak(leak.reason, f"message {index} {leak.detail}")


def _visible_at(path: Path, index: int) -> Path:
    """What a user's own loop has trimmed away is not visible, and what it has added is."""
    if path[index].view is None:
        return tuple(event for event in path[:index] if event.kind != "aside")
    context = context_at(path, index)
    results = {event.message.tool_call_id: event for event in path[:index] if event.message.role == "tool"}
    seen = [Event(kind="prompt", author="loop", message=Message(role="system"), tools=context.tools)]
    for message in context.messages:
        unlogged = Event(kind="note", author="user" if message.role == "user" else "loop", message=message)
        seen.append(results.get(message.tool_call_id, unlogged).model_copy(update={"message": message}))
    return tuple(seen)


def _check(event: Event, before: Path, guidance: str, names: set[str], hidden: str) -> Leak | None:
    text = _text(event)
    visible = "\n".join([*map(_text, before), *(_flat(tool.to_openai()) for tool in before[0].tools)])
    words, visible_words, guidance_words = _WORD.findall(text), _WORD.findall(visible), _WORD.findall(guidance)
    unseen = set(words) - set(visible_words)
    if guidance:
        for mention in _MENTION.finditer(text):
            word = mention[mention.lastindex or 0]
            if word not in visible_words and not (word == "attempt" and any(seen.error for seen in before)):
                return Leak("mentions_guidance", f"says {mention[0]!r}")
        quoted = _runs(words) & _runs(guidance_words)
        if quoted and (quoted := quoted - _runs(visible_words)):
            return Leak("quotes_guidance", f"repeats {' '.join(min(quoted))!r}")
    if not unseen:
        return None
    hidden_words = set(_WORD.findall(hidden))
    arguments = {_flat(value) for call in event.message.tool_calls for value in call.arguments.values()}
    for word in sorted(unseen):
        if (quantity := _QUANTITY.fullmatch(word)) and quantity[1] in visible_words:
            continue
        is_plain_value = word.isdigit() or re.search(rf'"{re.escape(word)}"(?!:)', hidden)
        if word in guidance_words and (is_plain_value or _is_identifier(word) or word in arguments | names):
            return Leak("value_from_guidance", f"holds {word!r}, which only the guidance showed")
        if word in hidden_words and (_is_identifier(word) or (is_plain_value and not _could_work_out(event, before))):
            return Leak("value_from_hidden_state", f"holds {word!r}, which nothing visible showed")
    return None


def _could_work_out(event: Event, before: Path) -> bool:
    """An agent may reach a total or a yes by itself once it has a result or figures, or if it has no tool to ask."""
    has_material = any(
        (seen.kind == "result" and not seen.error) or (seen.author == "user" and re.search(r"\b\d+\b", _text(seen)))
        for seen in before
    )
    return event.message.role == "assistant" and (has_material or not before[0].tools)


def _is_identifier(word: str) -> bool:
    return "_" in word or not (word.isalpha() or word.isdigit())


def _runs(words: list[str]) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + QUOTE_LENGTH]) for start in range(len(words) - QUOTE_LENGTH + 1)}


def _text(event: Event) -> str:
    message = event.message
    return _flat([message.reasoning, message.content, *([call.name, call.arguments] for call in message.tool_calls)])


def _flat(value: object) -> str:
    return " ".join(_leaves(value)).casefold()


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield as_text(value)
