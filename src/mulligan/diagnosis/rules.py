"""Finds a failure's first wrong turn from its log: by rule, and against the reference solution if there is one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mulligan.core.messages import ToolCall
from mulligan.core.skills import Diagnosis
from mulligan.core.tree import ExecutedCall, Path, executed_calls
from mulligan.core.values import error_kind
from mulligan.data.mistakes import find_mistakes
from mulligan.diagnosis.divergence import Finding, Reference, among, differences, last_turn

_NUMBER = re.compile(r"\b\d+(?:,\d{3})*(?:\.\d+)?\b")
_FEW = 3


def first_wrong_turn(path: Path, reference: Reference) -> Finding | None:
    """The earliest turn that explains the failure, or None if there is no evidence for any."""
    return next(iter(suspect_turns(path, reference)), None)


def suspect_turns(path: Path, reference: Reference) -> list[Finding]:
    """The earliest first, and at one turn the most telling first."""
    calls = list(executed_calls(path))
    mistakes = [mistake for mistake in find_mistakes(path) if not _is_prescribed(mistake, calls, reference)]
    diverged = list(differences(path, reference)) if reference.calls else []
    findings = [
        *(finding for finding in diverged if finding.made),
        *(Finding(mistake) for mistake in mistakes if _mattered(mistake, path, calls, reference)),
        *(finding for finding in diverged if not finding.made),
        *_wrong_answer(path, calls, reference),
    ] or [Finding(mistake) for mistake in mistakes]
    findings.sort(key=lambda finding: finding.diagnosis.message_index)
    return [replace(finding, diagnosis=_blame_fault_handling(finding.diagnosis, calls)) for finding in findings]


def _is_prescribed(mistake: Diagnosis, calls: Sequence[ExecutedCall], reference: Reference) -> bool:
    turn = [call for call in calls if call.message_index == mistake.message_index and call.error]
    return bool(turn) and all(among(call.call, reference.refused) and not _repeats(call, calls) for call in turn)


def _mattered(mistake: Diagnosis, path: Path, calls: Sequence[ExecutedCall], reference: Reference) -> bool:
    """A slip does not if it changed nothing, left no fault unresolved, and the agent then got past it."""
    index = mistake.message_index
    turn = [call for call in calls if call.message_index == index]
    later = [call for call in calls if call.message_index > index and not call.error]
    fault = _open_fault(calls, index)
    if mistake.pattern.endswith("undone"):
        return False
    if any(call.wrote for call in turn) or (fault and fault == _open_fault(calls, len(path))):
        return True
    if mistake.cause == "loop" and path[-1].kind != "result":  # it came out of the loop by itself
        return False
    if not turn or mistake.cause in ("loop", "environment_fault", "malformed_output"):
        return all(_repeats(call, calls) for call in later)
    # With a reference, a failed call matters only if it stands in for one that is missing, which `differences` finds.
    return not reference.calls and not all(any(_mends(other, call) for other in later) for call in turn if call.error)


def _mends(later: ExecutedCall, failed: ExecutedCall) -> bool:
    """The same tool, unless it is plainly for something else."""
    shared = later.arguments.keys() & failed.arguments.keys()
    values = ((str(later.arguments[key]), str(failed.arguments[key])) for key in shared)
    return later.name == failed.name and (len(shared) < 2 or any(new == old for new, old in values))


def _wrong_answer(path: Path, calls: Sequence[ExecutedCall], reference: Reference) -> Iterator[Finding]:
    end = last_turn(path)
    if end is None or path[end].message.tool_calls or path[end].message.malformed:
        return
    if unfounded := _unfounded_figures(path[:end], path[end].message.content):
        pattern, evidence = "states a figure that nothing showed", f"No result gives {min(unfounded):g}."
    elif _open_fault(calls, end):
        pattern, evidence = "stops", "The agent then gave its answer, and the verifier rejected it."
    elif reference.calls:
        pattern, evidence = "right calls, wrong answer", "No call that the reference solution needs is missing."
    else:
        return
    diagnosis = Diagnosis(message_index=end, cause="answer_inconsistency", pattern=pattern, evidence=evidence)
    yield Finding(diagnosis, wanted=reference.answer)


def _unfounded_figures(history: Path, answer: str) -> set[float]:
    """Figures in an answer that simple arithmetic on what was shown does not give."""
    shown = [(event.kind, _numbers(event.message.content)) for event in history if event.kind != "action"]
    results = [number for kind, numbers in shown if kind == "result" for number in numbers]
    stated, known = set(_numbers(answer)), {number for _, numbers in shown for number in numbers}
    if len(stated) > _FEW and stated.intersection(results):  # a long answer has dates and sums that no rule can follow
        return set()
    totals = {sum(numbers) for numbers in (results, *(numbers for _, numbers in shown)) if numbers}
    from_two = {x for x in stated for one in known if {x - one, x + one, x / (one or 1)} & (known - {one})}
    return stated - known - totals - from_two


def _blame_fault_handling(diagnosis: Diagnosis, calls: Sequence[ExecutedCall]) -> Diagnosis:
    """A wrong turn that follows an unresolved fault is a wrong response to that fault."""
    fault = _open_fault(calls, diagnosis.message_index)
    if fault is None or diagnosis.cause == "malformed_output":
        return diagnosis
    trouble = error_kind(fault.result) if fault.error else "a garbled result"
    return diagnosis.model_copy(
        update={
            "cause": "environment_fault",
            "pattern": f"after {trouble} from {fault.name}, {diagnosis.pattern}",
            "evidence": f"{fault.call} met a fault ({fault.result[:200]}). {diagnosis.evidence}",
        }
    )


def _open_fault(calls: Sequence[ExecutedCall], before: int) -> ExecutedCall | None:
    """The latest faulted call that had not been made again with success."""
    succeeded: list[ToolCall] = []
    for call in reversed([call for call in calls if call.message_index < before]):
        if call.fault and not among(call.call, succeeded):
            return call
        if not call.error:
            succeeded.append(call.call)
    return None


def _repeats(call: ExecutedCall, calls: Sequence[ExecutedCall]) -> bool:
    earlier = [other.call for other in calls if other.message_index < call.message_index and not other.fault]
    return among(call.call, earlier)


def _numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]
