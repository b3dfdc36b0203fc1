"""Results, for a person at a terminal."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import singledispatch
from itertools import takewhile

from rich import box
from rich.console import Console
from rich.table import Table

from mulligan.cli.text import printable
from mulligan.core.skills import Lift
from mulligan.core.tree import Path
from mulligan.data.examples import Funnel
from mulligan.data.stats import Outcomes, Stats
from mulligan.evaluation.rates import Change, Rate
from mulligan.pipeline.checking import EnvReport
from mulligan.pipeline.demo import DemoResult
from mulligan.pipeline.diagnosing import Diagnosed
from mulligan.pipeline.exporting import Exported
from mulligan.pipeline.fitting import Trained
from mulligan.pipeline.importing import Imported
from mulligan.pipeline.labelling import Labelled
from mulligan.pipeline.mending import Repaired
from mulligan.pipeline.reading import Audit
from mulligan.pipeline.reflecting import Reflected
from mulligan.pipeline.rounds import RunResult
from mulligan.pipeline.sampling import Collected
from mulligan.pipeline.scaffold import Scaffolded
from mulligan.pipeline.scoring import Evaluation
from mulligan.pipeline.showing import Reviewed, Shown
from mulligan.pipeline.skill_mining import Mined

Parts = Iterator[str | Table]
_LISTED = 20
_LINEAGE = {
    "unknown": "is served, so its lineage is unknown: it may have been trained on these tasks.",
    "none recorded": "has no record of training by Mulligan.",
}


def display(result: object) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for part in _parts(result):
        console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


@singledispatch
def _parts(result: object) -> Parts:
    yield str(result)


@_parts.register
def _(result: Collected) -> Parts:
    yield _outcomes(result)


@_parts.register
def _(result: Diagnosed) -> Parts:
    yield f"{result.failures} failures, {result.verified} with a verified diagnosis. {_counts(result.causes)}"
    if result.patterns:
        rows = ([p.failures, p.verified, p.cause, p.pattern, p.examples[0][:8]] for p in result.patterns[:_LISTED])
        yield _table(["failures", "verified", "cause", "pattern", "example"], rows)
    if result.suspect_verifier:
        yield f"The verifier is suspect on {len(result.suspect_verifier)} tasks:"
        yield from _first(f"task {task}: {why}" for task, why in result.suspect_verifier.items())
    if result.to_review:
        yield f"{len(result.to_review)} logs have no outcome. Read them with `show`, and `label` them, in this order:"
        yield from _first(
            f"{log.episode[:8]}: {'; '.join(log.signs) or 'no sign of trouble'}" for log in result.to_review
        )


@_parts.register
def _(result: Imported) -> Parts:
    yield f"{_outcomes(result)} {result.new} are new to the run. Formats: {_counts(result.formats)}"
    if result.skipped:
        yield f"Records that are no episode of their own: {_counts(result.skipped)}"
        yield from _first(f"{skip.place}: {skip.detail}" for skip in result.skips)
    if result.replay:
        yield f"Replay: {_counts(result.replay)}"


@_parts.register
def _(result: Labelled) -> Parts:
    changes = f"{result.outcomes_changed} change an outcome, {result.wrong_turns} name a wrong turn"
    yield f"Stored {result.labels} labels: {changes}, and {result.vetoes} are vetoes."


@_parts.register
def _(result: Mined) -> Parts:
    def passes(lift: Lift | None) -> list[str]:
        return [f"{lift.with_skill}/{lift.failures}", f"{lift.without_skill}/{lift.failures}"] if lift else []

    rows = ([skill.text, skill.mined_from or "", *passes(skill.lift)] for skill in result.skills)
    yield _table(["skill", "mined from", "passes with it", "without"], rows)
    yield f"Wrote {len(result.skills)} skills to {result.out}."
    if result.no_skill:
        yield f"Contrasts that gave none: {_counts(result.no_skill)}"


@_parts.register
def _(result: Shown) -> Parts:
    yield from _episode(result, start=0)
    if found := result.diagnosis:
        yield f"First wrong turn: {found.message_index}, {found.cause} ({found.status}, from {found.source})."
        yield f"{found.evidence} {found.replay}"
    for branch in result.branches:
        yield ""
        inherited = zip(branch.episode.path[: branch.episode.branch], result.episode.path, strict=False)
        yield from _episode(branch, start=len(list(takewhile(lambda pair: pair[0] == pair[1], inherited))))
    yield "\n* marks a turn that gets loss."


def _episode(shown: Reviewed, start: int) -> Iterator[str]:
    episode, review = shown.episode, shown.review
    fate = f"; {review.rejection or f'an example ({review.scope})'}" if review else ""
    verdict = f"{episode.verdict.outcome} ({episode.verdict.stop_reason}){fate} {episode.verdict.error}"
    yield f"{episode.id[:8]} {episode.method}, task {episode.task.id}: {verdict}"
    if episode.guidance:
        yield f"  withheld guidance: {episode.guidance}"
    yield from _dialogue(episode.path, start, trained=review.trained if review else ())


@_parts.register
def _(result: Repaired) -> Parts:
    yield f"Repaired {result.repaired} of {result.failures} failures."
    if result.by_method:
        yield _funnels("method", result.by_method)


@_parts.register
def _(result: Exported) -> Parts:
    yield f"Wrote {result.examples} examples to {result.out}. {_left_out(result)}"
    if beside := [file.name for file in result.files if file != result.out]:
        yield f"Beside it: {', '.join(beside)}"


@_parts.register
def _(result: Reflected) -> Parts:
    arms = {"first trial": result.first_trial, "plain retries": result.retry, "Reflexion": result.reflexion}
    rows = ([name, _rate(arm), arm.episodes, arm.usage.calls, arm.usage.sampled_tokens] for name, arm in arms.items())
    yield _table([f"{result.split} tasks", "passed", "episodes", "calls", "sampled tokens"], rows)
    yield f"Up to {result.trials} trials. A retry was started by: {result.retried_on}."
    if result.change:
        yield f"Reflexion against plain retries: {_change(result.change)} points."
    yield f"{result.vague} of {result.reflections} reflections were vague, and {result.still_vague} stayed so."
    if wrong := result.reflexion.wrongly_accepted:
        yield f"On {wrong} tasks Reflexion stopped at an answer that the verifier then failed."


@_parts.register
def _(result: Trained) -> Parts:
    steps, losses = result.training["steps"], result.training["losses"]
    unit = "pairs" if result.objective == "dpo" else "examples"
    yield f"Trained on {result.examples} {unit} in {steps} steps. {_left_out(result)}"
    if result.chats:
        yield f"Mixed in {result.chats.examples} chats. {_left_out(result.chats)}"
    yield f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}. The checkpoint is {result.out}"


@_parts.register
def _(result: Stats) -> Parts:
    yield _outcomes(result)
    yield f"Stop reasons: {_counts(result.stop_reasons)}"
    if result.causes:
        yield f"Causes of failure: {_counts(result.causes)}"
    yield f"Sampled tokens: {result.sampled_tokens:,}"
    rows = ([method, *dict(counts).values()] for method, counts in result.outcomes_by_method.items())
    yield _table(["method", *Outcomes.model_fields], rows)
    yield _funnels("method", result.funnel_by_method | {"all": result.funnel})
    yield _funnels("family", result.funnel_by_family)


@_parts.register
def _(result: Audit) -> Parts:
    replay = f"replayed {result.replayed} examples" if result.replayed else "replayed none (that needs --env)"
    yield f"Checked {result.episodes} episodes, and {replay}: {len(result.violations)} violations."
    yield from _first(f"{v.guarantee}: episode {v.episode}: {v.detail}" for v in result.violations)


@_parts.register
def _(result: EnvReport) -> Parts:
    yield f"{result.environment} has {result.train_tasks} train and {result.test_tasks} test tasks."
    if result.with_reference < result.checked:
        yield f"{result.checked - result.with_reference} of those tried have no reference(), so no tool ran on them."
    yield f"Tried {result.checked}: {len(result.problems)} problems."
    yield from _first(f"{p.check}: {p.task and f'task {p.task}: '}{p.detail}" for p in result.problems)


@_parts.register
def _(result: Scaffolded) -> Parts:
    yield f"Wrote {', '.join(map(str, result.files))}. Next: mulligan run {result.files[-1]}"


@_parts.register
def _(result: Evaluation) -> Parts:
    models = [scores for scores in (result.baseline, result.model) if scores]
    rows = []
    for suite, score in result.model.suites.items():
        if score.planned:
            suites = [model.suites[suite] for model in models]
            change = [_change(result.change.get(suite))] if result.baseline else []
            rows.append([suite.replace("_", " "), *map(_rate, suites), *change])
            for kind in score.by_kind:
                parts = (each.by_kind.get(kind, Rate.of([])) for each in suites)
                rows.append([f"  {kind}", *(f"  {part.passed}/{part.scored}" for part in parts)])
    columns = ["before", "after", "change"] if result.baseline else ["passed"]
    yield _table([f"{result.tasks} {result.split} tasks", *columns], rows)
    yield "Each rate has its 95% interval, then passed/scored of planned."
    yield from (f"{model.model} {_LINEAGE[model.lineage]}" for model in models if model.lineage in _LINEAGE)
    if result.trained_on:
        yield f"{result.trained_on} tasks are left out, because a model was trained on them."


@_parts.register
def _(result: RunResult) -> Parts:
    funnels: dict[str, Funnel] = {}
    for number, round in enumerate(result.rounds, 1):
        yield f"Round {number}: {_outcomes(round.collected)}"
        funnels |= {f"{number} {name}": f for repaired in round.repaired for name, f in repaired.by_method.items()}
    yield _funnels("round, method", funnels)
    yield from _parts(result.evaluation)
    yield from _parts(result.exported)
    if trained := result.rounds[-1].trained:
        yield f"The checkpoint is {trained.out}"


@_parts.register
def _(result: DemoResult) -> Parts:
    if sample := result.specimen:
        yield "\nOne repaired episode\n"
        yield from _dialogue(sample.repair[: sample.branch], start=1)
        yield "\nThe model went on like this, and failed:"
        yield from _dialogue(sample.failure, sample.branch)
        yield f"\nTold in private {sample.guidance!r}, it did this, which passed and is trained on without the advice:"
        yield from _dialogue(sample.repair, sample.branch)
        yield ""
    yield from _parts(result.details)
    yield f"Took {result.seconds / 60:.1f} minutes. The figures are in {result.details.run / 'results.json'}"


def _dialogue(path: Path, start: int, trained: Collection[int] = ()) -> Iterator[str]:
    for index, event in enumerate(path[start:], start):
        speaker = event.kind if event.kind in ("aside", "interrupted") else event.message.role
        text = " ".join([event.message.content, *map(str, event.message.tool_calls)]).strip()
        yield f"{index:>4}{'*' if index in trained else ' '}{speaker:>11}  " + text.replace("\n", "\n" + " " * 18)


def _outcomes(counts: Outcomes) -> str:
    return f"{counts.episodes} episodes: {counts.passed} passed, {counts.failed} failed, {counts.unscored} unscored."


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in Counter(counts).most_common())


def _left_out(funnel: Funnel) -> str:
    return f"Left out: {_counts(funnel.rejections)}." if funnel.rejections else ""


def _funnels(title: str, funnels: Mapping[str, Funnel]) -> Table:
    rows = ([name, f.candidates, f.examples, _counts(f.rejections)] for name, f in funnels.items())
    return _table([title, "candidates", "examples", "rejections"], rows)


def _rate(rate: Rate) -> str:
    figure = f"{rate.rate:.0%} ({rate.interval[0]:.0%}-{rate.interval[1]:.0%})" if rate.interval else "none"
    return f"{figure}\n{rate.passed}/{rate.scored} of {rate.planned}"


def _change(change: Change | None) -> str:
    points = [100 * share for share in (change.difference, *change.interval)] if change else None
    return "{:+.0f} ({:+.0f} to {:+.0f})".format(*points) if points else ""


def _first(lines: Iterable[str]) -> Iterator[str]:
    lines = list(lines)
    yield from (f"  {line}" for line in lines[:_LISTED])
    if len(lines) > _LISTED:
        yield f"  and {len(lines) - _LISTED} more, which --json lists"


def _table(columns: list[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    return table
