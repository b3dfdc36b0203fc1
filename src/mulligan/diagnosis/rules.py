"""Finds a failure's first wrong turn, by rule and by comparing it with the reference solution."""

import re
from collections.abc import Iterator, Sequence

from mulligan.core.messages import ToolCall
from mulligan.core.skills import Cause, Diagnosis
from mulligan.core.tree import ExecutedCall, Path, executed_calls
from mulligan.data.mistakes import find_mistakes

_NUMBER = re.compile(r"\b\d+(?:\.\d+)?\b")


def diagnose(path: Path, reference: Sequence[ToolCall] = ()) -> Diagnosis | None:
    """The earliest turn that explains the failure, or None if there is no evidence for any."""
    calls = list(executed_calls(path))
    mistakes = [mistake for mistake in find_mistakes(path) if not _is_prescribed(mistake, calls, reference)]
    findings = [
        *(mistake for mistake in mistakes if not _was_harmless(mistake, calls)),
        *_extra_writes(calls, reference),
        *_missed_call(path, calls, reference),
        *_wrong_answer(path, calls, reference),
    ]
    first = min(findings or mistakes, key=lambda finding: finding.message_index, default=None)
    return first and _blame_fault_handling(first, calls)


def _is_prescribed(mistake: Diagnosis, calls: Sequence[ExecutedCall], reference: Sequence[ToolCall]) -> bool:
    """A refusal can be what the task is about, as when the stock has run out."""
    refused = [call for call in calls if call.message_index == mistake.message_index and call.error == "refused"]
    return bool(refused) and all(_among(call.call, reference) and not _repeats(call, calls) for call in refused)


def _was_harmless(mistake: Diagnosis, calls: Sequence[ExecutedCall]) -> bool:
    """A slip that changed nothing, after which the agent got the call right or moved on."""
    turn = [call for call in calls if call.message_index == mistake.message_index]
    later = [call for call in calls if call.message_index > mistake.message_index and not call.error]
    if any(call.wrote for call in turn):
        return False
    if mistake.cause in ("loop", "environment_fault", "malformed_output"):
        return any(not _repeats(call, calls) for call in later)
    return all(any(other.name == call.name for other in later) for call in turn if call.error)


def _extra_writes(calls: Sequence[ExecutedCall], reference: Sequence[ToolCall]) -> Iterator[Diagnosis]:
    owed = list(reference)
    for call in calls if reference else ():
        if not call.wrote:
            continue
        if match := next((wanted for wanted in owed if wanted.same_as(call.call)), None):
            owed.remove(match)
        elif _among(call.call, reference):
            yield _at(call, "loop", f"{call.call} took effect more often than in the reference solution.")
        elif wanted := next((wanted for wanted in owed if wanted.name == call.name), None):
            yield _at(call, "wrong_arguments", f"{call.call} took effect; the reference solution calls {wanted}.")
        else:
            yield _at(call, "wrong_plan", f"{call.call} took effect, and is not in the reference solution.")


def _missed_call(path: Path, calls: Sequence[ExecutedCall], reference: Sequence[ToolCall]) -> Iterator[Diagnosis]:
    made = [call.call for call in calls]
    missed = next((wanted for wanted in reference if not _among(wanted, made)), None)
    if missed is None:
        return
    near = [call for call in calls if call.name == missed.name and not _among(call.call, reference)]
    if near:
        closest = max(near, key=lambda call: sum(call.arguments.get(k) == v for k, v in missed.arguments.items()))
        yield _at(closest, "wrong_arguments", f"{closest.call} was called; the reference solution calls {missed}.")
    elif path[-1].kind == "action":
        evidence = f"The agent finished without {missed}, which the reference solution calls."
        yield Diagnosis(message_index=len(path) - 1, cause="wrong_plan", evidence=evidence)


def _wrong_answer(path: Path, calls: Sequence[ExecutedCall], reference: Sequence[ToolCall]) -> Iterator[Diagnosis]:
    if not path or path[-1].kind != "action":
        return
    shown = " ".join(event.message.content for event in path if event.message.role != "assistant")
    known = set(map(float, _NUMBER.findall(shown)))
    if invented := [number for number in _NUMBER.findall(path[-1].message.content) if float(number) not in known]:
        evidence = f"The answer gives {invented[0]}, which no result or user showed."
    elif _open_fault(calls, len(path)):
        evidence = "The agent then gave its answer, and the verifier rejected it."
    elif reference:
        evidence = "The calls agree with the reference solution, but the verifier rejected the answer."
    else:
        return
    yield Diagnosis(message_index=len(path) - 1, cause="answer_inconsistency", evidence=evidence)


def _blame_fault_handling(finding: Diagnosis, calls: Sequence[ExecutedCall]) -> Diagnosis:
    """A wrong turn that follows an unresolved fault is a wrong response to that fault."""
    fault = _open_fault(calls, finding.message_index)
    if fault is None or finding.cause in ("environment_fault", "malformed_output"):
        return finding
    evidence = f"{fault.call} met a fault ({fault.result}). {finding.evidence}"
    return Diagnosis(message_index=finding.message_index, cause="environment_fault", evidence=evidence)


def _open_fault(calls: Sequence[ExecutedCall], before: int) -> ExecutedCall | None:
    """The latest faulted call that had not been made again with success."""
    succeeded: list[ToolCall] = []
    for call in reversed([call for call in calls if call.message_index < before]):
        if call.fault and not _among(call.call, succeeded):
            return call
        if not call.error:
            succeeded.append(call.call)
    return None


def _among(call: ToolCall, others: Sequence[ToolCall]) -> bool:
    return any(call.same_as(other) for other in others)


def _repeats(call: ExecutedCall, calls: Sequence[ExecutedCall]) -> bool:
    earlier = [other.call for other in calls if other.message_index < call.message_index and not other.fault]
    return _among(call.call, earlier)


def _at(call: ExecutedCall, cause: Cause, evidence: str) -> Diagnosis:
    return Diagnosis(message_index=call.message_index, cause=cause, evidence=evidence)
