"""Reads what a record says about its conversation: the outcome, the task and the model."""

import math
from collections.abc import Iterable
from typing import Any

from mulligan.data.importers.log import Log, first, mapping, text

_NESTS = ("metadata", "meta", "extra", "info", "result", "evaluation", "verifier_result", "rewards", "final_metrics")
_VERDICT_KEYS = ("outcome", "passed", "success", "is_success", "resolved", "solved", "correct", "is_correct")
_WORDS = {
    **dict.fromkeys(("passed", "pass", "success", "succeeded", "resolved", "correct", "true", "yes"), True),
    **dict.fromkeys(("failed", "fail", "failure", "unresolved", "incorrect", "false", "no"), False),
}
_ROUNDING = 1e-6


def annotate(log: Log, *records: dict[str, Any]) -> Log:
    """Fill in `log` from these objects and their metadata. The first to give a value wins."""
    fields = _flatten(records)
    log.task_id = _id(first(fields, "task_id", "taskId", "instance_id", "task_name", "problem_id"))
    log.name = _id(first(fields, "id", "session_id", "trial"))
    log.family = text(first(fields, "family", "domain", "category"))
    log.model = text(first(fields, "model", "model_name"))
    set_outcome(log, first(fields, *_VERDICT_KEYS), first(fields, "reward", "score"))
    return log


def set_outcome(log: Log, verdict: object, reward: object) -> None:
    """A stated verdict outranks a reward, since the log's own pass mark is unknown."""
    if verdict is None and reward is None:
        return
    stated = _number(reward if verdict is None else verdict)
    if stated is None or stated > 1 + _ROUNDING:
        said = text(reward if verdict is None else verdict)[:40]
        log.error = f"the log's outcome is {said!r}, which is neither a verdict nor a score from 0 to 1"
        return
    score = _number(reward)
    log.passed = stated >= 1 - _ROUNDING
    log.score = score if score is not None and 0 <= score <= 1 else min(max(stated, 0.0), 1.0)


def _id(value: object) -> str:
    """A table with gaps in a column writes 5 as 5.0."""
    return text(int(value) if isinstance(value, float) and value.is_integer() else value)


def _number(value: object) -> float | None:
    if isinstance(value, str):
        value = _WORDS.get(value.strip().lower(), value)
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _flatten(records: Iterable[dict[str, Any]], depth: int = 2) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for record in records:
        nests = filter(None, (mapping(record.get(key)) for key in _NESTS)) if depth else ()
        given = {key: value for key, value in record.items() if isinstance(value, str | int | float) and value != ""}
        fields = _flatten(nests, depth - 1) | given | fields
    return fields
