"""Success rates and paired differences, with 95% intervals. A task counts once in each."""

from collections.abc import Mapping
from math import sqrt

import numpy as np

from mulligan.core.episode import Outcome
from mulligan.core.record import Record

_Z = 1.959964
_RESAMPLES = 10_000
Interval = tuple[float, float]


class Rate(Record):
    planned: int
    scored: int
    passed: int
    rate: float | None
    """Of the scored episodes, so an outage is no failure."""
    interval: Interval | None

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "Rate":
        passed = outcomes.count("passed")
        scored = passed + outcomes.count("failed")
        rate, interval = (passed / scored, _wilson(passed, scored)) if scored else (None, None)
        return cls(planned=len(outcomes), scored=scored, passed=passed, rate=rate, interval=interval)


class Change(Record):
    pairs: int
    """Tasks scored for both models."""
    difference: float
    interval: Interval


def paired_change(before: Mapping[str, Outcome], after: Mapping[str, Outcome]) -> Change | None:
    """The interval comes from resampling the tasks."""
    both = [task for task in before.keys() & after.keys() if "unscored" not in (before[task], after[task])]
    if not both:
        return None
    moves = [(after[task] == "passed") - (before[task] == "passed") for task in both]
    shares = [moves.count(move) / len(moves) for move in (-1, 0, 1)]
    lost, _, won = np.random.default_rng(0).multinomial(len(moves), shares, _RESAMPLES).T
    low, high = np.quantile((won - lost) / len(moves), [0.025, 0.975])
    return Change(pairs=len(both), difference=sum(moves) / len(moves), interval=(float(low), float(high)))


def _wilson(passed: int, scored: int) -> Interval:
    centre = (passed + _Z**2 / 2) / (scored + _Z**2)
    margin = _Z * sqrt(passed * (scored - passed) / scored + _Z**2 / 4) / (scored + _Z**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)
