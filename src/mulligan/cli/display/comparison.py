"""A comparison, as Markdown that also reads well in a terminal."""

from collections.abc import Callable, Iterator, Sequence

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import change_cell, count_list, outcome_line, with_interval
from mulligan.evaluation.rates import Change
from mulligan.pipeline.comparison.results import PROMPT, START, SUCCESSES, ArmResult, Comparison, Standing, Trial

_USED = ["arm", "seed", "sampled tokens", "own examples", "trained tokens", "passes", "steps"]


@parts.register
def _(result: Comparison) -> Parts:
    suites = list(result.arms[START].suites)
    heads = [suite.replace("_", " ") for suite in suites]

    def table(
        title: str, cell: Callable[[Standing], str], names: Sequence[str], heads: Sequence[str] = heads
    ) -> Iterator[str]:
        rows = [[name, *(cell(result.arms[name].suites[suite]) for suite in suites)] for name in names]
        yield from _markdown(title, ["arm", *heads], [row for row in rows if any(row[1:])])

    scored = [name for name, arm in result.arms.items() if arm.suites]
    yield f"Collected {outcome_line(result.collected)}"
    yield from table(f"Success on {result.tasks} {result.split} tasks (95% interval), scored/planned:", _rate, scored)
    seeded = [name for name in scored if len(result.arms[name].trials) > 1]
    yield from table(
        "Each seed. An interval is for the mean of these seeds, and covers only the tasks:", _seeds, seeded
    )
    points = "Points over {} (paired 95% interval), and pairs:"
    yield from table(points.format("the starting model"), lambda each: _change(each.over_start), scored)
    yield from table(points.format("training on successes only"), lambda each: _change(each.over_successes), scored)
    named = [f"{head}: {result.best_control.get(suite)}" for head, suite in zip(heads, suites, strict=True)]
    yield from table(points.format("the best control"), lambda each: _change(each.over_best_control), scored, named)

    trained = {name: arm for name, arm in result.arms.items() if name not in (START, PROMPT)}
    shared = trained[SUCCESSES].trials[0].used.shared_examples
    caps = f"{result.sampled_cap:,} sampled and {result.trained_cap:,} trained tokens"
    rows = [_used(name, trial) for name, arm in trained.items() for trial in arm.trials]
    yield from _markdown(f"Used, under caps of {caps}. Each arm also has the {shared} shared examples:", _USED, rows)
    yield ""
    notes = (note for name, arm in result.arms.items() for note in _notes(name, arm))
    yield from (f"- {note}" for note in (*_warm_start(result), *notes, f"The figures are in {result.file}"))


def _markdown(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(3, *map(len, column)) for column in zip(heads, *rows, strict=True)] if rows else []
    if rows:
        yield from ("", title, "")
        for row in (heads, ["-" * width for width in widths], *rows):
            yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _rate(standing: Standing) -> str:
    return f"{with_interval(standing.rate)} {standing.rate.scored}/{standing.rate.planned}"


def _seeds(standing: Standing) -> str:
    return ", ".join("none" if rate is None else f"{rate:.0%}" for rate in standing.by_seed.values())


def _change(change: Change | None) -> str:
    return f"{change_cell(change)} {change.pairs}" if change else ""


def _used(name: str, trial: Trial) -> list[str]:
    used = trial.used
    sampled = f"{used.sampled_tokens:,}" + (" (out of tries)" if used.sampled_tokens and not used.reached_cap else "")
    row = [name, str(trial.seed), sampled, f"{used.own.examples} of {used.own.candidates}"]
    if not trial.scores:
        return [*row, "not trained", "", ""]
    trained = f"{used.trained_tokens:,}" + (" (short)" if used.trained_less else "")
    return [*row, trained, f"{used.passes:.1f}", str(used.steps)]


def _notes(name: str, arm: ArmResult) -> Iterator[str]:
    for trial in arm.trials:
        own, who = trial.used.own, f"{name} with seed {trial.seed}" if len(arm.trials) > 1 else name
        if name == PROMPT and not trial.scores:
            yield f"{name} was not evaluated, since there are no skills and none could be mined."
        elif not trial.scores:
            rejected = f" (rejected: {count_list(own.rejections)})" if own.rejections else ""
            yield f"{who} has no examples{rejected}, so it was not trained, and is in no rate."
        elif over := own.rejections.get("over_the_cap"):
            yield f"{who} has {over} more examples, which the cap on trained tokens left out."
        if long := trial.used.long_examples:
            yield f"{who} has {long} examples with a turn that evaluation would cut off; raise max_tokens."
    if any(trial.used.trained_less for trial in arm.trials):
        yield f"{name} was trained less than the cap allows, for lack of examples; more epochs would fill it."


def _warm_start(result: Comparison) -> Iterator[str]:
    if result.stints:
        scores = [f"{s.dev.passed}/{s.dev.scored}" + (" (chosen)" if s.chosen else "") for s in result.stints]
        verdict = "It levelled off." if result.levelled_off else "It had not levelled off; raise max_stints."
        yield f"After each stint, the warm start passed these dev tasks: {', '.join(scores)}. {verdict}"
