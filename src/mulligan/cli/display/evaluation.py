"""An evaluation."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import change_cell, first_lines, rate_cell, share_cell, table_of, with_interval
from mulligan.evaluation.habits import HabitScore
from mulligan.evaluation.rates import Change
from mulligan.evaluation.results import Check, Evaluation, Scores
from mulligan.evaluation.scores import Cost, Score
from mulligan.evaluation.sheets import Suite

LINEAGE = {
    "unknown": "is served, so its lineage is unknown: it may have been trained on these tasks.",
    "none recorded": "has no record of training by Mulligan.",
}
_MOST_FAMILIES = 12
_ID_LENGTH = 12


@parts.register
def _(result: Evaluation) -> Parts:
    models = [scores for scores in (result.baseline, result.model) if scores]
    suites = [suite for suite, score in result.model.suites.items() if score.planned]

    def table(title: str, alone: str, rows: list[list[str]], *, compares: bool = True) -> Parts:
        columns = [title, *(["before", "after", "change"][: 2 + compares] if result.baseline else [alone])]
        if rows:
            yield table_of(columns, (row[: len(columns)] for row in rows))

    rates = [row for suite in suites for row in _suite_rows(result, models, suite)]
    if result.overall and len(suites) > 1:
        rates.append(["all suites", "", "", change_cell(result.overall)])
    yield from table(f"{result.tasks} {result.split} tasks", "passed", rates)
    yield "Each rate has its 95% interval, then passed/scored of planned."
    habits = [
        [
            f"{habit.replace('_', ' ')}, in\n{score.among}",
            *(_habit_cell(model.habits.get(habit)) for model in models),
            change_cell(result.habit_change.get(habit)),
        ]
        for habit, score in result.model.habits.items()
        if score.planned
    ]
    yield from table("bad habit", "rate", habits)
    costs = [[suite.replace("_", " "), *(_cost_cell(m.suites[suite].cost) for m in models)] for suite in suites]
    yield from table("an episode costs", "mean", costs, compares=False)
    yield from _flips(result)
    yield from _notes(result, models)
    yield from _checks(result.checks)


def _suite_rows(result: Evaluation, models: Sequence[Scores], suite: Suite) -> Iterator[list[str]]:
    scores, change = [model.suites[suite] for model in models], result.change.get(suite)
    paired = f"\n{change.pairs} pairs" if change else ""
    yield [suite.replace("_", " "), *map(rate_cell, scores), change_cell(change) + paired]
    for k in scores[-1].pass_at:
        yield [f"  pass@{k}", *(share_cell(score.pass_at.get(k)) for score in scores)]
        yield [f"  pass^{k}", *(share_cell(score.pass_all.get(k)) for score in scores)]
    yield from _part_rows("", [score.by_kind for score in scores], change.by_kind if change else {})
    if 1 < len(scores[-1].by_family) <= _MOST_FAMILIES:
        yield from _part_rows("family ", [score.by_family for score in scores], change.by_family if change else {})


def _part_rows(label: str, scores: Sequence[Mapping[str, Score]], changes: Mapping[str, Change]) -> Iterator[list[str]]:
    """Where every episode of a suite passed, its parts have nothing to add."""
    has_failure = any(part.passed < part.scored for each in scores for part in each.values())
    for name in scores[-1] if has_failure else ():
        cells = (f"  {part.passed}/{part.scored}" if (part := each.get(name)) else "" for each in scores)
        yield [f"  {label}{name}", *cells, f"  {change_cell(changes.get(name))}"]


def _habit_cell(score: HabitScore | None) -> str:
    return f"{with_interval(score)}\n{score.count}/{score.scored} of {score.planned}" if score else ""


def _cost_cell(cost: Cost | None) -> str:
    if cost is None:
        return ""
    money = "" if cost.money is None else f", price {cost.money:.3g}"
    tokens = cost.prompt_tokens + cost.sampled_tokens
    return f"{cost.turns:.1f} turns, {cost.tool_calls:.1f} calls, {tokens:,.0f} tokens{money}"


def _flips(result: Evaluation) -> Iterator[str]:
    if result.baseline:
        yield f"Over all suites, {len(result.newly_passing)} newly pass and {len(result.newly_failing)} newly fail."
    show = f"mulligan show {shlex.quote(str(result.run))}"
    yield from first_lines(
        f"task {flip.task}, {', '.join(filter(None, [flip.suite, flip.kind]))}: "
        f"{show} {flip.failed[:_ID_LENGTH]}  # it passed in {flip.passed[:_ID_LENGTH]}"
        for flip in result.newly_failing
    )


def _notes(result: Evaluation, models: Sequence[Scores]) -> Iterator[str]:
    if empty := [suite for suite, score in result.model.suites.items() if not score.planned]:
        yield f"The environment gives no episodes for: {', '.join(empty)}."
    yield from dict.fromkeys(f"{model.model} {LINEAGE[model.lineage]}" for model in models if model.lineage in LINEAGE)
    if result.model.prompt and not result.model.prompt.sources_known:
        yield "The new prompt has no record of its sources. Tasks that it was written from are not held out."
    if result.trained_on:
        yield f"{result.trained_on} tasks are left out, because a model was trained on them."
    if result.learnt_from:
        yield f"{result.learnt_from} tasks are left out, because the lessons or skills may come from them."


def _checks(checks: Sequence[Check]) -> Iterator[str]:
    failed = [check for check in checks if not check.passed]
    if checks:
        yield f"The gate fails {len(failed)} of {len(checks)} checks:" if failed else "The gate passes."
    for check in failed:
        value = "was not measured" if check.value is None else f"is {check.value:.1%}"
        yield f"  {check.name}: the {check.measure} {value}, and the limit is {check.bound:.1%}"
