"""Repair@k and the other checks over a benchmark. Items of one task are alike, so intervals go by task."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean

import numpy as np

from mulligan.core.episode import Outcome
from mulligan.core.record import Record
from mulligan.evaluation.bench_checks import Marks, Trial
from mulligan.evaluation.bench_items import Item
from mulligan.evaluation.rates import Change, Interval, Rate

KS = (1, 3, 5)
ALL = "all"
_RESAMPLES = 2000


@dataclass(frozen=True)
class Graded:
    item: Item
    marks: Sequence[Marks] = ()
    """One for each sample, or none if the item is unscored."""
    trials: Sequence[Trial] = ()
    """Likewise, with an environment."""

    def repair_at(self, k: int) -> float:
        """The chance that one of k samples matches, estimated from all the samples."""
        return 1 - comb(sum(not marks.matches for marks in self.marks), k) / comb(len(self.marks), k)


class Share(Record):
    planned: int
    scored: int
    tasks: int
    rate: float | None
    interval: Interval | None


class BenchScores(Record):
    repair: dict[str, dict[int, Share]]
    """Repair@k for "all" and for each perturbation, over the items whose gold turn has calls."""
    checks: dict[str, Share]
    """Shares of samples. Those that execute them need an environment."""


def summarise(graded: Sequence[Graded], samples: int) -> BenchScores:
    calling, answering = ([g for g in graded if bool(g.item.gold.calls) == wanted] for wanted in (True, False))
    repair = {
        name: {k: _share(group, [(g, g.repair_at(k)) for g in group if g.marks]) for k in KS if k <= samples}
        for name, group in _by_perturbation(calling).items()
    }

    def of_marks(group: Sequence[Graded], value: Callable[[Marks], float]) -> Share:
        return _share(group, [(g, fmean(map(value, g.marks))) for g in group if g.marks])

    def of_trials(group: Sequence[Graded], value: Callable[[Trial], float]) -> Share:
        return _share(group, [(g, fmean(map(value, g.trials))) for g in group if g.trials])

    checks = {
        "structure": of_marks(graded, lambda marks: marks.structure),
        "executability": of_trials(calling, lambda trial: trial.executable),
        "parameters": of_marks(calling, lambda marks: marks.parameters),
        "result_consistency": of_trials(calling, lambda trial: trial.consistent),
        "redundant_calls": of_marks(graded, lambda marks: marks.redundant > 0),
        "answers_without_a_call": of_marks(answering, lambda marks: marks.matches),
        "answers_verified": of_trials(answering, lambda trial: trial.consistent),
    }
    return BenchScores(repair=repair, checks={name: share for name, share in checks.items() if share.scored})


def changes(before: Sequence[Graded], after: Sequence[Graded], samples: int) -> dict[str, dict[int, Change]]:
    """In Repair@k, over the items that are scored for both models. The interval comes from resampling the tasks."""
    earlier = {id(g.item): g for g in before if g.marks}
    both = [g for g in after if g.marks and g.item.gold.calls and id(g.item) in earlier]

    def change(group: Sequence[Graded], k: int) -> Change:
        sums, sizes = _by_task((g, g.repair_at(k) - earlier[id(g.item)].repair_at(k)) for g in group)
        drawn = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
        low, high = np.quantile(sums[drawn].sum(1) / sizes[drawn].sum(1), [0.025, 0.975])
        return Change(pairs=len(sums), difference=sums.sum() / len(group), interval=(low, high))

    groups = _by_perturbation(both)
    return {name: {k: change(group, k) for k in KS if k <= samples} for name, group in groups.items() if group}


def _share(group: Sequence[Graded], values: Sequence[tuple[Graded, float]]) -> Share:
    """Wilson's interval, at the number of independent items that would vary as much as these do between tasks."""
    if not values:
        return Share(planned=len(group), scored=0, tasks=0, rate=None, interval=None)
    sums, sizes = _by_task(values)
    rate, tasks = float(sums.sum()) / len(values), len(sums)
    variance = float(((sums - rate * sizes) ** 2).sum()) / len(values) ** 2 * tasks / max(tasks - 1, 1)
    size = round(min(max(rate * (1 - rate) / variance, tasks), len(values))) if variance > 1e-12 else tasks
    passed = round(rate * size)
    outcomes: list[Outcome] = ["passed" if number < passed else "failed" for number in range(size)]
    return Share(planned=len(group), scored=len(values), tasks=tasks, rate=rate, interval=Rate.of(outcomes).interval)


def _by_task(values: Iterable[tuple[Graded, float]]) -> tuple[np.ndarray, np.ndarray]:
    """Each task's sum, and its number of items."""
    tasks = defaultdict(list)
    for graded, value in values:
        tasks[graded.item.group].append(value)
    return np.array([sum(each) for each in tasks.values()]), np.array([len(each) for each in tasks.values()])


def _by_perturbation(graded: Sequence[Graded]) -> dict[str, Sequence[Graded]]:
    names = sorted({g.item.perturbation for g in graded} - {"unlabelled"})
    return {ALL: graded, **{name: [g for g in graded if g.item.perturbation == name] for name in names}}
