"""The smallest gain that a test set is large enough to show."""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

from mulligan.core.record import Record
from mulligan.core.tasks import Task

_LEVEL, _POWER, _NEWLY_FAILING = 0.05, 0.8, 0.05


class DetectableGain(Record):
    """For two models on the same tasks, with one episode each. The tasks of a group are taken to move together."""

    gain: float | None
    """In the share of tasks that pass. None if the set is too small to show any."""
    groups: int
    effective_tasks: float
    """As many independent tasks would do as well. It is below `groups` if they differ in size."""
    level: float = _LEVEL
    """Two-sided."""
    power: float = _POWER
    newly_failing: float = _NEWLY_FAILING
    """The share of tasks that is assumed to go from passing to failing, in spite of the gain."""


def detectable_gain(tasks: Sequence[Task]) -> DetectableGain:
    sizes = Counter(task.group or number for number, task in enumerate(tasks)).values()
    effective = len(tasks) ** 2 / max(1, sum(size**2 for size in sizes))
    gains = (step / 1000 for step in range(1, round(1000 * (1 - 2 * _NEWLY_FAILING)) + 1))
    gain = next((gain for gain in gains if _pairs_needed(gain) <= effective), None)
    return DetectableGain(gain=gain, groups=len(sizes), effective_tasks=effective)


def _pairs_needed(gain: float) -> float:
    """By the normal approximation to McNemar's test."""
    differing, quantile = gain + 2 * _NEWLY_FAILING, NormalDist().inv_cdf
    return ((quantile(1 - _LEVEL / 2) * sqrt(differing) + quantile(_POWER) * sqrt(differing - gain**2)) / gain) ** 2
