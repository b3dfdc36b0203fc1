"""Rates and paired differences, with 95% intervals. Values of one task, or one group of tasks, count together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import comb, sqrt

import numpy as np

from mulligan.core.episode import Outcome
from mulligan.core.record import Record

_Z = 1.959964
_RESAMPLES = 10_000
Interval = tuple[float, float]
Value = tuple[str, float]
"""A figure, after the name of the group that it is resampled with."""


class Share(Record):
    """The mean of values from 0 to 1."""

    planned: int
    scored: int
    tasks: int
    """How many independent tasks, or groups of tasks, the values come from."""
    rate: float | None
    interval: Interval | None

    @classmethod
    def of(cls, values: Sequence[Value], planned: int) -> "Share":
        """Wilson's interval, at the number of independent values that would vary as much as these do between groups."""
        if not values:
            return cls(planned=planned, scored=0, tasks=0, rate=None, interval=None)
        sums, sizes = _by_group(values).T
        scored, groups = len(values), len(sums)
        rate = float(sums.sum()) / scored
        variance = float(((sums - rate * sizes) ** 2).sum()) / scored**2 * groups / max(groups - 1, 1)
        fewest = scored**2 / float((sizes**2).sum())  # if each group's values were all alike; a large one counts once
        size = min(max(rate * (1 - rate) / variance, fewest), scored) if variance > 1e-12 else fewest
        return cls(planned=planned, scored=scored, tasks=groups, rate=rate, interval=_wilson(rate, size))


class Rate(Record):
    planned: int
    scored: int
    passed: int
    rate: float | None
    """Of the scored episodes, so an outage is no failure."""
    interval: Interval | None

    @classmethod
    def of(cls, outcomes: Sequence[Outcome], groups: Iterable[str] | None = None) -> "Rate":
        """Without `groups`, each outcome is of another task."""
        named = zip(map(str, range(len(outcomes))) if groups is None else groups, outcomes, strict=True)
        share = Share.of([(group, each == "passed") for group, each in named if each != "unscored"], len(outcomes))
        return cls(**share.model_dump(exclude={"tasks"}), passed=outcomes.count("passed"))


class Change(Record):
    pairs: int
    """Episodes, or items, that are scored on both sides."""
    difference: float
    interval: Interval

    @classmethod
    def of(cls, moves: Sequence[Value]) -> "Change | None":
        """From differences between -1 and 1, by resampling their groups.

        Two made-up groups are resampled with them, one wholly won and one wholly lost, as in Bonett and Price's
        interval. Otherwise a few tasks that all move alike, or not at all, would give an interval of no width.
        """
        if not moves:
            return None
        groups = _by_group(moves)
        difference, size = float(groups[:, 0].sum()) / len(moves), len(moves) / len(groups)
        distinct, counts = np.unique([*groups, (size, size), (-size, size)], axis=0, return_counts=True)
        drawn = np.random.default_rng(0).multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)
        sums, sizes = (drawn @ distinct).T
        low, high = map(float, np.quantile(sums / sizes, [0.025, 0.975]))
        return cls(pairs=len(moves), difference=difference, interval=(min(low, difference), max(high, difference)))


def paired_change(before: Mapping[str, Outcome], after: Mapping[str, Outcome]) -> Change | None:
    """From one outcome for each task."""
    both = [task for task in before.keys() & after.keys() if "unscored" not in (before[task], after[task])]
    return Change.of([(task, (after[task] == "passed") - (before[task] == "passed")) for task in both])


def any_of(k: int, passed: int, samples: int) -> float:
    """pass@k: the chance that one of k tries passes, estimated from all the samples."""
    return 1 - all_of(k, samples - passed, samples)


def all_of(k: int, passed: int, samples: int) -> float:
    """pass^k: the chance that each of k tries passes."""
    return comb(passed, k) / comb(samples, k)


def _by_group(values: Iterable[Value]) -> np.ndarray:
    """A row for each group: its sum, and its number of values."""
    groups = defaultdict(list)
    for group, value in values:
        groups[group].append(value)
    return np.array([(sum(groups[name]), len(groups[name])) for name in sorted(groups)], dtype=float)


def _wilson(rate: float, size: float) -> Interval:
    centre = (rate * size + _Z**2 / 2) / (size + _Z**2)
    margin = _Z * sqrt(size * rate * (1 - rate) + _Z**2 / 4) / (size + _Z**2)
    return max(0.0, min(rate, centre - margin)), min(1.0, max(rate, centre + margin))
