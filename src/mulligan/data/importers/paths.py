"""From a log's turns to a path that looks as if the agent loop had written it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from mulligan.core.episode import Omission
from mulligan.core.messages import Message, call_id
from mulligan.core.tree import Author, Event, Kind, Path
from mulligan.data.importers.log import Log, LoggedCall, Turn, text
from mulligan.data.importers.tools import parse_call
from mulligan.models.parsing import CLOSE_CALL, OPEN_CALL, MalformedCallError

NO_RESULT = "[no result in the log]"
_KIND_OF_RESULT: dict[Kind, Kind] = {"aside": "aside", "interrupted": "note"}


@dataclass(slots=True)
class _Step:
    """A turn, with a place for the result of each of its calls, and any results that belong to no call."""

    turn: Turn
    results: list[Turn | None]
    extra: list[Turn] = field(default_factory=list)


@dataclass(frozen=True)
class Built:
    path: Path
    branch: int
    """Just past the last turn that the log marks as context."""
    omission: Omission | None


def build_path(log: Log) -> Built:
    has_root = log.turns and log.turns[0].role == "system"
    steps = _pair_results(log.turns if has_root else [Turn("system"), *log.turns])
    path: list[Event] = []
    opening, branch = _opening_length(steps), 0
    for number, step in enumerate(steps):
        if step is steps[-1]:  # a log may stop before its last calls return
            while step.results and step.results[-1] is None:
                step.results.pop()
        path += _events(step, len(path), in_opening=number < opening)
        if step.turn.context_only and step.turn.role == "assistant":
            branch = len(path)
    path[0] = path[0].model_copy(update={"tools": log.tools})
    omission = next((turn.omission for turn in log.turns if turn.omission), None)
    if any(result is None for step in steps for result in step.results):
        omission = omission or "missing_result"
    if any(_lacks_call(result, step.turn) for step in steps for result in step.extra):
        omission = omission or "missing_call"
    return Built(tuple(path), branch, omission)


def _lacks_call(result: Turn, before: Turn) -> bool:
    """A result without an id can answer an action that the agent wrote as text."""
    return not before.malformed and (before.role != "assistant" or bool(result.call_id))


def _pair_results(turns: list[Turn]) -> list[_Step]:
    steps: list[_Step] = []
    unanswered: list[_Step] = []
    for turn in turns:
        if turn.role != "tool":
            steps.append(_Step(turn, [None] * len(turn.calls)))
            if turn.calls:
                unanswered.append(steps[-1])
        elif place := _place_of(turn, unanswered, steps[-1:]):
            step, slot = place
            step.results[slot] = turn
            unanswered = [step for step in unanswered if not all(step.results)]
        else:
            steps[-1].extra.append(turn)
    return steps


def _place_of(result: Turn, unanswered: list[_Step], latest: list[_Step]) -> tuple[_Step, int] | None:
    """By id, where the latest call wins since ids repeat; without ids, by order. The tool's name breaks ties."""
    for step in reversed(unanswered) if result.call_id else ():
        if slots := [slot for slot, call in _open_calls(step) if call.id == result.call_id]:
            return step, _named(result, step, slots)
    for step in latest:
        if slots := [slot for slot, call in _open_calls(step) if not (call.id and result.call_id)]:
            return step, _named(result, step, slots)
    return None


def _open_calls(step: _Step) -> Iterator[tuple[int, LoggedCall]]:
    return ((slot, call) for slot, call in enumerate(step.turn.calls) if step.results[slot] is None)


def _named(result: Turn, step: _Step, slots: list[int]) -> int:
    return next((slot for slot in slots if step.turn.calls[slot].name == result.tool), slots[0])


def _opening_length(steps: list[_Step]) -> int:
    """The opening is all that precedes the agent's first move. A greeting before the user speaks is no move."""
    length = 1
    for number, step in enumerate(steps):
        if step.results or step.extra or step.turn.malformed or (step.turn.role == "assistant" and length > 1):
            break
        if step.turn.role == "user":
            length = number + 1
    return length


def _events(step: _Step, index: int, *, in_opening: bool) -> Iterator[Event]:
    turn, message = step.turn, _message(step.turn, index)
    kind: Kind
    author: Author
    if turn.kind:
        kind, author = turn.kind, "user" if turn.role == "user" else "policy"
    elif turn.role == "user":
        kind, author = "aside" if turn.calls else "prompt" if in_opening else "reply", "user"
    elif in_opening or turn.role == "system":
        kind, author = "prompt" if in_opening else "note", "log"
    else:
        kind, author = "action", "policy"
    yield Event(kind=kind, author=author, message=message)

    for slot, result in enumerate([*step.results, *step.extra]):
        content = result.content if result else NO_RESULT
        if slot < min(len(message.tool_calls), len(step.results)):
            seen = Message(role="tool", content=content, tool_call_id=message.tool_calls[slot].id)
        else:  # as in the agent loop, what answers no readable call reaches the agent as the user's words
            seen = Message(role="user", content=content)
        yield Event(
            kind=_KIND_OF_RESULT.get(kind, "result"),
            author="environment",
            message=seen,
            error="invalid" if message.malformed else "refused" if result and result.failed else None,
        )


def _message(turn: Turn, index: int) -> Message:
    if not turn.calls:
        return Message(role=turn.role, content=turn.content, reasoning=turn.reasoning, malformed=turn.malformed)
    try:
        calls = tuple(parse_call(c).model_copy(update={"id": call_id(index, n)}) for n, c in enumerate(turn.calls))
    except MalformedCallError as error:
        content = "\n".join(filter(None, [turn.content, *map(_as_written, turn.calls)]))
        return Message(role=turn.role, content=content, reasoning=turn.reasoning, malformed=str(error))
    return Message(role=turn.role, content=turn.content, reasoning=turn.reasoning, tool_calls=calls)


def _as_written(call: LoggedCall) -> str:
    return f'{OPEN_CALL}{{"name": {json.dumps(call.name)}, "arguments": {text(call.arguments)}}}{CLOSE_CALL}'
