"""Thresholds that make an evaluation pass or fail."""

from collections.abc import Iterator, Mapping

from mulligan.evaluation.rates import Change, Rate, Share
from mulligan.evaluation.results import Check, Evaluation

EVERY = ""
"""In place of a name: the threshold holds for each suite, or each habit, that has episodes."""
Thresholds = Mapping[str, float]
_ROUNDING = 1e-9


def gate(
    result: Evaluation, *, min_rate: Thresholds, max_drop: Thresholds, max_habit: Thresholds, min_coverage: float
) -> list[Check]:
    """A figure that is missing, or that rests on too few of the planned episodes, fails."""
    suites: dict[str, Rate] = {str(name): score for name, score in result.model.suites.items()}
    habits: dict[str, Share] = {str(name): score for name, score in result.model.habits.items()}
    changes: dict[str, Change] = {str(name): change for name, change in result.change.items()}
    checks, covered = [], dict[str, float]()

    def hold(name: str, score: Rate | Share | None, scored: int) -> None:
        share = scored / score.planned if score and score.planned else 0.0
        covered[name] = min(share, covered.get(name, 1))

    for scores, thresholds, sign in ((suites, min_rate, 1), (habits, max_habit, -1)):
        for name, bound in _spread(thresholds, scores):
            score = scores.get(name)
            rate = score.rate if score else None
            passed = rate is not None and sign * (rate - bound) > -_ROUNDING
            checks.append(Check(name=name, measure="rate", value=rate, bound=bound, passed=passed))
            hold(name, score, score.scored if score else 0)
    for name, drop in _spread(max_drop, suites) if result.baseline else ():
        change = changes.get(name)
        moved = change.difference if change else None
        passed = moved is not None and moved + drop > -_ROUNDING
        checks.append(Check(name=name, measure="change", value=moved, bound=0 - drop, passed=passed))
        hold(name, suites.get(name), change.pairs if change else 0)
    return checks + [
        Check(name=name, measure="coverage", value=share, bound=min_coverage, passed=share - min_coverage > -_ROUNDING)
        for name, share in covered.items()
    ]


def _spread(thresholds: Thresholds, scores: Mapping[str, Rate | Share]) -> Iterator[tuple[str, float]]:
    """A threshold with nothing to hold against must not pass for that."""
    every = [name for name, score in scores.items() if score.planned] or ["any"]
    general = dict.fromkeys(every, thresholds[EVERY]) if EVERY in thresholds else {}
    yield from ((name, bound) for name, bound in (general | dict(thresholds)).items() if name != EVERY)
