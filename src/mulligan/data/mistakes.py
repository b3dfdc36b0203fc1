"""Rules that show a turn to be the agent's mistake, from the log alone. A faulted call is never one."""

from collections.abc import Iterator, Sequence

from mulligan.core.faults import PERSISTENT, TIMEOUTS
from mulligan.core.skills import Cause, Diagnosis
from mulligan.core.tree import ExecutedCall, Path, executed_calls
from mulligan.core.values import error_kind


def find_mistakes(path: Path) -> list[Diagnosis]:
    """In the order they were made."""
    return sorted([*_bad_turns(path), *_bad_calls(path)], key=lambda mistake: mistake.message_index)


def _bad_turns(path: Path) -> Iterator[Diagnosis]:
    for index, event in enumerate(path):
        cause: Cause = "wrong_arguments" if event.error == "refused" else "malformed_output"
        if event.kind == "action" and event.message.malformed:
            pattern, evidence = "unreadable call", f"The call could not be read: {event.message.malformed}"
        elif event.kind == "interrupted" and not event.message.tool_calls and index == len(path) - 1:
            pattern, evidence = "runs into the token limit", "The turn ran into the token limit."
        elif event.kind == "result" and event.error and event.message.role == "user" and not event.fault:
            if path[index - 1].message.malformed:
                continue
            index, pattern = index - 1, f"a move gives {error_kind(event.message.content)}"
            evidence = f"The environment answered: {event.message.content}"
        else:
            continue
        yield Diagnosis(message_index=index, cause=cause, pattern=pattern, evidence=evidence)


def _bad_calls(path: Path) -> Iterator[Diagnosis]:
    calls = list(executed_calls(path))
    for position, call in enumerate(calls):
        recent = _since_last_news(path, calls[:position], call)
        if finding := _judge(call, recent) or _taken_back(call, recent, calls[position + 1 :], path):
            cause, what = finding
            pattern, evidence = f"{call.name} {what}", f"{call.call} {what}, and gave: {call.result[:200]}"
            yield Diagnosis(message_index=call.message_index, cause=cause, pattern=pattern, evidence=evidence)


def _judge(call: ExecutedCall, recent: Sequence[ExecutedCall]) -> tuple[Cause, str] | None:
    if call.error == "invalid" and call.effect is None:
        return "malformed_output", "is no tool"
    if call.error in ("invalid", "refused"):
        return "wrong_arguments", f"is refused with {error_kind(call.result)}"
    if recent and recent[-1].call.same_as(call.call) and recent[-1].fault in TIMEOUTS:
        return "environment_fault", "is repeated without a check"
    twin = next((earlier for earlier in reversed(recent) if earlier.call.same_as(call.call)), None)
    if twin and twin.fault in PERSISTENT:
        return "environment_fault", "is repeated though it stays down"
    if twin and not twin.fault and twin.result == call.result and call.effect == "read":
        return "loop", "is repeated though nothing changed"
    return None


def _taken_back(
    call: ExecutedCall, recent: Sequence[ExecutedCall], later: Sequence[ExecutedCall], path: Path
) -> tuple[Cause, str] | None:
    """A write that the agent's next write plainly undid, without a word from the user in between."""
    undo = next((other for other in later if other.wrote), None) if call.wrote else None
    if undo is None or any(event.author == "user" for event in path[call.message_index : undo.message_index]):
        return None
    negated = {key: -value if type(value) in (int, float) else value for key, value in call.arguments.items()}
    is_negation = undo.name == call.name and call.arguments != undo.arguments == negated
    if any(earlier.wrote and earlier.call.same_as(call.call) for earlier in recent):
        is_opposite = undo.name != call.name and call.arguments and undo.arguments == call.arguments
        return ("loop", "is repeated, then undone") if is_negation or is_opposite else None
    return ("wrong_arguments", "is undone") if is_negation else None


def _since_last_news(path: Path, earlier: Sequence[ExecutedCall], call: ExecutedCall) -> Sequence[ExecutedCall]:
    """The calls since the last write or words from the user. Either is a fair reason to make a call again."""
    spoke = max((index for index in range(call.message_index) if path[index].author == "user"), default=0)
    wrote = max((position for position, other in enumerate(earlier) if other.wrote), default=0)
    return [other for other in earlier[wrote:] if other.message_index > spoke]
