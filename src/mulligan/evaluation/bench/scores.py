"""Repair@k and the other checks over a benchmark. Items of one task are alike, so intervals go by task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from mulligan.core.record import Record
from mulligan.evaluation.bench.checks import Marks, Trial
from mulligan.evaluation.bench.items import Item
from mulligan.evaluation.rates import Change, Share, any_of

KS = (1, 3, 5)
ALL = "all"


@dataclass(frozen=True)
class Graded:
    item: Item
    marks: Sequence[Marks] = ()
    """One for each sample, or none if the item is unscored."""
    trials: Sequence[Trial] = ()
    """Likewise, with an environment."""

    def repair_at(self, k: int) -> float:
        """The chance that one of k samples matches, estimated from all the samples."""
        return any_of(k, sum(marks.matches for marks in self.marks), len(self.marks))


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

    def change(group: Sequence[Graded], k: int) -> Change | None:
        return Change.of([(g.item.group, g.repair_at(k) - earlier[id(g.item)].repair_at(k)) for g in group])

    return {
        name: {k: moved for k in KS if k <= samples and (moved := change(group, k))}
        for name, group in _by_perturbation(both).items()
        if group
    }


def _share(group: Sequence[Graded], values: Sequence[tuple[Graded, float]]) -> Share:
    return Share.of([(graded.item.group, value) for graded, value in values], len(group))


def _by_perturbation(graded: Sequence[Graded]) -> dict[str, Sequence[Graded]]:
    names = sorted({g.item.perturbation for g in graded} - {"unlabelled"})
    return {ALL: graded, **{name: [g for g in graded if g.item.perturbation == name] for name in names}}
