"""Evaluations as rows of before, after and change."""

from collections.abc import Iterator, Mapping, Sequence

from mulligan.core.record import Record
from mulligan.evaluation.habits import HabitScore
from mulligan.evaluation.rates import Change, Interval, Rate, Share
from mulligan.evaluation.results import Check, Coverage, Evaluation, Lineage, Scores
from mulligan.evaluation.scores import Cost, Flip
from mulligan.evaluation.sheets import Suite
from mulligan.models.prompting import Prompt
from mulligan.report.privacy import model_name


class Figure(Record):
    rate: float | None
    interval: Interval | None
    count: int | None
    scored: int
    planned: int


class Row(Record):
    name: str
    about: str = ""
    figures: tuple[Figure | None, ...]
    """One for each side."""
    change: Change | None = None
    costs: tuple[Cost | None, ...] = ()
    parts: tuple["Row", ...] = ()


class Side(Record):
    model: str
    lineage: Lineage
    prompt: Prompt | None


class Flipped(Record):
    suite: Suite
    task: str
    better: bool
    pair: tuple[int, int] | None
    """The places of the failed and the passed episode, if the file holds both."""


class Comparison(Coverage):
    sides: tuple[Side, ...]
    """The baseline, if there is one, and then the model."""
    suites: tuple[Row, ...]
    overall: Change | None
    habits: tuple[Row, ...]
    flips: tuple[Flipped, ...]
    checks: tuple[Check, ...]


def flipped_episodes(evaluations: Sequence[Evaluation]) -> list[str]:
    """The latest evaluation's come first, and among them those that newly fail."""
    flips = (flip for each in reversed(evaluations) for flip in each.newly_failing + each.newly_passing)
    return [id for flip in flips for id in (flip.failed, flip.passed)]


def comparison_of(result: Evaluation, places: Mapping[str, int]) -> Comparison:
    sides = [scores for scores in (result.baseline, result.model) if scores]
    habits = (
        _row(habit, [side.habits.get(habit) for side in sides], result.habit_change.get(habit), about=score.among)
        for habit, score in result.model.habits.items()
        if score.planned
    )
    flips = [(flip, False) for flip in result.newly_failing] + [(flip, True) for flip in result.newly_passing]
    return Comparison(
        **result.model_dump(include=set(Coverage.model_fields)),
        sides=tuple(Side(model=model_name(side.model), lineage=side.lineage, prompt=side.prompt) for side in sides),
        suites=tuple(_suite(result, sides, suite) for suite, score in result.model.suites.items() if score.planned),
        overall=result.overall,
        habits=tuple(habits),
        flips=tuple(_flipped(flip, better, places) for flip, better in flips),
        checks=result.checks,
    )


def _suite(result: Evaluation, sides: Sequence[Scores], suite: Suite) -> Row:
    scores, change = [side.suites[suite] for side in sides], result.change.get(suite)

    def parts() -> Iterator[Row]:
        for k in scores[-1].pass_at:
            yield _row(f"pass@{k}", [score.pass_at.get(k) for score in scores])
            yield _row(f"pass^{k}", [score.pass_all.get(k) for score in scores])
        for about in ("kind", "family"):
            *_, last = named = [getattr(score, f"by_{about}") for score in scores]
            changes = getattr(change, f"by_{about}", {})
            for name in last if about == "kind" or len(last) > 1 else ():
                yield _row(name, [each.get(name) for each in named], changes.get(name), about=about)

    costs = tuple(score.cost for score in scores)
    return _row(suite, scores, change).model_copy(update={"parts": tuple(parts()), "costs": costs})


def _row(name: str, scores: Sequence[Rate | Share | None], change: Change | None = None, about: str = "") -> Row:
    whole = change and Change(**change.model_dump(include=set(Change.model_fields)))
    return Row(name=name, about=about, figures=tuple(score and _figure(score) for score in scores), change=whole)


def _figure(score: Rate | Share) -> Figure:
    count = score.passed if isinstance(score, Rate) else score.count if isinstance(score, HabitScore) else None
    return Figure(rate=score.rate, interval=score.interval, count=count, scored=score.scored, planned=score.planned)


def _flipped(flip: Flip, better: bool, places: Mapping[str, int]) -> Flipped:
    pair = (places[flip.failed], places[flip.passed]) if flip.failed in places and flip.passed in places else None
    return Flipped(suite=flip.suite, task=flip.task, better=better, pair=pair)
