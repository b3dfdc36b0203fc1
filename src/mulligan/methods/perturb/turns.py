"""An assistant turn as its three parts: reflection, calls and final answer."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mulligan.core.messages import Message, ToolCall
from mulligan.core.reflection import final_of, split_reflection
from mulligan.models.parsing import (
    CLOSE_CALL,
    OPEN_CALL,
    MalformedCallError,
    checked_call,
    hermes_calls,
    split_reasoning,
)

MOVE = "<move>"
"""The name of the call that stands for a move in a text game."""
_CALL_LIST = re.compile(r'\[\s*\{\s*"(?:name|parameters|arguments)"\s*:')


@dataclass(frozen=True)
class Turn:
    reflection: str | None = None
    calls: tuple[ToolCall, ...] = ()
    final: str | None = None
    prose: str = ""
    """What stands outside the three parts."""
    malformed: bool = False
    """It tried to make a call that cannot be read."""

    @classmethod
    def of(cls, message: Message) -> "Turn":
        """From a message whose calls a back end has read already."""
        reflection, rest = _without_reflection(message.content)
        return cls(reflection, message.tool_calls, *_split_final(rest), malformed=bool(message.malformed))

    @classmethod
    def read(cls, text: str) -> "Turn":
        """From raw text, with calls in `<tool_call>` tags or in a JSON list. One quoted in a part is no call."""
        reflection, rest = _without_reflection(split_reasoning(text)[1])
        if (final := final_of(rest)) is not None:
            return cls(reflection, final=final)
        try:
            prose, calls = hermes_calls(rest, ()) if "tool_call>" in rest else _listed_calls(rest)
        except MalformedCallError:
            return cls(reflection, prose=rest, malformed=True)
        return cls(reflection, tuple(calls), *_split_final(prose))

    @property
    def is_move(self) -> bool:
        return bool(self.prose) and not (self.calls or self.malformed) and self.final is None

    def as_move(self) -> "Turn":
        """In a text game, the words after the reflection are the call."""
        return replace(self, calls=(move(self.prose),), prose="") if self.is_move else self

    def has_calls_of(self, gold: "Turn") -> bool:
        return not self.malformed and counted(self.calls) == counted(gold.calls)


def move(text: str) -> ToolCall:
    return ToolCall(name=MOVE, arguments={"text": text})


def making(calls: Sequence[ToolCall]) -> Message:
    """The turn that makes these calls, or this move, and says nothing else."""
    if calls[0].name == MOVE:
        return Message(role="assistant", content=calls[0].arguments["text"])
    return Message(role="assistant", tool_calls=tuple(calls))


def written(message: Message) -> str:
    """A turn as the text that `Turn.read` reads."""
    calls = (json.dumps({"name": c.name, "arguments": c.arguments}, ensure_ascii=False) for c in message.tool_calls)
    return "\n".join([message.content, *(f"{OPEN_CALL}{call}{CLOSE_CALL}" for call in calls)]).strip()


def counted(calls: Iterable[ToolCall]) -> Counter[str]:
    return Counter(canonical({"name": call.name, "arguments": call.arguments}) for call in calls)


def canonical(value: object) -> str:
    """Key-sorted JSON, in which 7 is 7.0 but true is not 1."""
    plain = json.loads(json.dumps(value), parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    return json.dumps(plain, sort_keys=True, ensure_ascii=False)


def _without_reflection(text: str) -> tuple[str | None, str]:
    """Words may come before the reflection, but a tag inside a call's argument opens none."""
    before, tag, after = text.partition("<reflect>")
    reflection, rest = split_reflection(tag + after)
    if reflection is None or OPEN_CALL in before or _CALL_LIST.search(before):
        return None, text
    return reflection, before + rest


def _split_final(text: str) -> tuple[str | None, str]:
    before, _, rest = text.partition("<final>")
    final, closed, after = rest.rpartition("</final>")
    return (final.strip(), (before + after).strip()) if closed else (None, text.strip())


def _listed_calls(text: str) -> tuple[str, list[ToolCall]]:
    """`[{"name": ..., "parameters": ...}]`, as in Tool-Reflection-Bench's rows for Llama."""
    prose, calls, position = [], list[ToolCall](), 0
    while start := _CALL_LIST.search(text, position):
        prose.append(text[position : start.start()])
        try:
            entries, position = json.JSONDecoder().raw_decode(text, start.start())
            calls += [checked_call(e.get("name"), e.get("parameters", e.get("arguments"))) for e in entries]
        except (ValueError, RecursionError, AttributeError):
            raise MalformedCallError("the list of calls cannot be read") from None
    return "".join([*prose, text[position:]]), calls
