"""Compares an episode's calls with the reference solution's. Extra reads and another order are no difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import fmean

from mulligan.core.messages import ToolCall, guess_effect
from mulligan.core.skills import Cause, Diagnosis
from mulligan.core.tree import ExecutedCall, Path, executed_calls
from mulligan.core.values import error_kind, leaves, mentions, values_in


@dataclass(frozen=True)
class Reference:
    calls: Sequence[ToolCall] = ()
    answer: str | None = None
    refused: Sequence[ToolCall] = ()
    """Those of the calls that the environment rightly refuses, as when the stock has run out."""


@dataclass(frozen=True)
class Finding:
    """A wrong turn, and the one change to it that would agree with the reference."""

    diagnosis: Diagnosis
    made: ToolCall | None = None
    wanted: ToolCall | str | None = None
    moved: bool = False
    """`wanted` belongs before this turn, and not where the agent may have made it later."""


def among(call: ToolCall, others: Sequence[ToolCall]) -> bool:
    return any(call.same_as(other) for other in others)


def last_turn(path: Path) -> int | None:
    return max((index for index, event in enumerate(path) if event.kind == "action"), default=None)


def differences(path: Path, reference: Reference) -> Iterator[Finding]:
    calls = list(executed_calls(path))
    missed, strays = list(reference.calls), []
    for call in calls:
        counts = call.wrote or not call.error or among(call.call, reference.refused)
        if counts and (wanted := next((wanted for wanted in missed if wanted.same_as(call.call)), None)):
            missed.remove(wanted)
        elif call.wrote or not call.fault:
            strays.append(call)

    extra_writes = [call for call in strays if call.wrote]
    for write in extra_writes:
        wanted = max(missed, key=lambda wanted: _likeness(write.call, wanted), default=None)
        yield _extra_write(write, wanted if wanted and _likeness(write.call, wanted) else None, reference)
    shown = " ".join(event.message.content for event in path if event.kind != "action")
    could_answer = reference.answer is not None and all(mentions(shown, v) for v in values_in(reference.answer))
    # A missing write says more than a missing read, and among findings at one turn the first is taken.
    for wanted in sorted(missed, key=lambda wanted: _reads(wanted, path)):
        if not any(call.fault and call.call.same_as(wanted) for call in calls):  # a faulted call is no mistake
            is_optional = could_answer and _reads(wanted, path)
            yield from (f for f in _in_place_of(wanted, path, strays, extra_writes) if f.made or not is_optional)
        elif (end := last_turn(path)) is not None and not path[end].message.tool_calls:
            yield _finished_without(wanted, end)


def made_too_early(path: Path, reference: Reference) -> Finding | None:
    """The first write that came before one that the reference makes first. Order often does not matter."""
    owed = [wanted for wanted in reference.calls if not _reads(wanted, path)]
    for call in executed_calls(path):
        if call.wrote and among(call.call, owed):
            if not call.call.same_as(owed[0]):
                evidence = f"{call.call} came before {owed[0]}, which the reference solution makes first."
                pattern = f"{call.name} before {owed[0].name}"
                return Finding(_diagnosis(call.message_index, "wrong_plan", pattern, evidence), None, owed[0], True)
            del owed[0]
    return None


def _reads(call: ToolCall, path: Path) -> bool:
    return next((tool.effect for tool in path[0].tools if tool.name == call.name), guess_effect(call.name)) == "read"


def _extra_write(write: ExecutedCall, wanted: ToolCall | None, reference: Reference) -> Finding:
    if among(write.call, reference.calls):
        evidence = f"{write.call} took effect more often than in the reference solution."
        return Finding(_diagnosis(write.message_index, "loop", f"repeats {write.name}", evidence), write.call)
    if wanted is None:
        evidence = f"{write.call} took effect, and is not in the reference solution."
        return Finding(_diagnosis(write.message_index, "wrong_plan", f"needless {write.name}", evidence), write.call)
    return _mistaken_for(write, wanted)


def _in_place_of(
    wanted: ToolCall, path: Path, strays: Sequence[ExecutedCall], extra_writes: Sequence[ExecutedCall]
) -> Iterator[Finding]:
    """The turn that was meant to be `wanted`, or else the end, by which the agent should have called it."""
    end = last_turn(path)
    if end is None:
        return
    harmful = [
        call
        for call in strays
        if _likeness(call.call, wanted)
        and (call.wrote or call.error or (call.name == wanted.name and _misled(call, path, extra_writes, end)))
    ]
    # A call that worked, and led somewhere wrong, explains more than one that failed.
    nearest = max(harmful, key=lambda call: (not call.error, _likeness(call.call, wanted)), default=None)
    unreadable = [
        index
        for index, event in enumerate(path)
        if event.message.malformed and all(mentions(event.message.content, v) for v in leaves(wanted.arguments))
    ]
    if unreadable and not (nearest and nearest.wrote):
        evidence = f"The call could not be read: {path[unreadable[0]].message.malformed}"
        yield Finding(_diagnosis(unreadable[0], "malformed_output", "unreadable call", evidence), wanted=wanted)
    elif nearest:
        yield _mistaken_for(nearest, wanted)
    else:
        yield _finished_without(wanted, end)


def _misled(read: ExecutedCall, path: Path, extra_writes: Sequence[ExecutedCall], end: int) -> bool:
    """Whether a value that this read was the first to show went into a wrong write, or into the answer."""
    earlier = " ".join(event.message.content for event in path[: read.message_index] if event.kind != "action")
    used = [value for write in extra_writes for value in leaves(write.arguments)]
    used += [word.strip(".,;:!?()") for word in path[end].message.content.split() if any(map(str.isdigit, word))]
    return any(mentions(read.result, value) and not mentions(earlier, value) for value in used)


def _mistaken_for(call: ExecutedCall, wanted: ToolCall) -> Finding:
    cause: Cause
    if call.name != wanted.name:
        cause = "malformed_output" if call.effect is None else "wrong_plan"
        pattern = f"{call.name} in place of {wanted.name}"
    elif call.call.same_as(wanted):
        cause, pattern = "wrong_plan", f"{call.name} too early: {error_kind(call.result)}"
    else:
        cause, pattern = "wrong_arguments", f"wrong {', '.join(differing_keys(call.call, wanted))} in {call.name}"
    outcome = "took effect" if call.wrote else f"gave {call.result[:200]!r}"
    evidence = f"{call.call} {outcome}; the reference solution calls {wanted}."
    return Finding(_diagnosis(call.message_index, cause, pattern, evidence), call.call, wanted)


def differing_keys(made: ToolCall, wanted: ToolCall) -> list[str]:
    keys = sorted(made.arguments.keys() | wanted.arguments.keys())
    return [key for key in keys if made.arguments.get(key) != wanted.arguments.get(key)]


def _finished_without(wanted: ToolCall, end: int) -> Finding:
    evidence = f"The agent finished without {wanted}, which the reference solution calls."
    return Finding(_diagnosis(end, "wrong_plan", f"finishes without {wanted.name}", evidence), wanted=wanted)


def _likeness(made: ToolCall, wanted: ToolCall) -> float:
    """From 1 to 2 for the same tool, by how close the values are. Another tool needs just the same arguments."""
    if made.name != wanted.name:
        return 1.9 if made.arguments and made.arguments == wanted.arguments else 0
    keys = made.arguments.keys() | wanted.arguments.keys()
    pairs = ((str(made.arguments.get(key, "")), str(wanted.arguments.get(key, ""))) for key in keys)
    return 1 + fmean([SequenceMatcher(None, *pair).ratio() for pair in pairs] or [1])


def _diagnosis(index: int, cause: Cause, pattern: str, evidence: str) -> Diagnosis:
    return Diagnosis(message_index=index, cause=cause, pattern=pattern, evidence=evidence, source="reference")
