"""Results, for a person at a terminal."""

from collections.abc import Iterator
from functools import singledispatch
from itertools import takewhile

from rich.console import Console
from rich.table import Table

from mulligan.cli.formatting import (
    LISTED,
    change_cell,
    count_list,
    dialogue,
    first_lines,
    funnel_table,
    left_out,
    outcome_line,
    rate_cell,
    table_of,
)
from mulligan.cli.spending import estimate_parts, spending_parts
from mulligan.cli.text import printable
from mulligan.core.skills import Lift
from mulligan.data.examples import Funnel
from mulligan.data.stats import Outcomes
from mulligan.evaluation.rates import Rate
from mulligan.pipeline.commands.audit import Audit
from mulligan.pipeline.commands.check_env import EnvReport
from mulligan.pipeline.commands.collect import Collected
from mulligan.pipeline.commands.demo import DemoResult
from mulligan.pipeline.commands.diagnose import Diagnosed
from mulligan.pipeline.commands.evaluate import Evaluation
from mulligan.pipeline.commands.export import Exported
from mulligan.pipeline.commands.import_episodes import Imported
from mulligan.pipeline.commands.init import Scaffolded
from mulligan.pipeline.commands.label import Labelled
from mulligan.pipeline.commands.reflect import Reflected
from mulligan.pipeline.commands.repair import Repaired
from mulligan.pipeline.commands.run import RunResult
from mulligan.pipeline.commands.show import Reviewed, Shown
from mulligan.pipeline.commands.skills import Mined
from mulligan.pipeline.commands.stats import RunStats
from mulligan.pipeline.commands.train import Trained
from mulligan.pipeline.estimates.result import Estimate

Parts = Iterator[str | Table]
_LINEAGE = {
    "unknown": "is served, so its lineage is unknown: it may have been trained on these tasks.",
    "none recorded": "has no record of training by Mulligan.",
}


def display(result: object) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for part in parts(result):
        console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


@singledispatch
def parts(result: object) -> Parts:
    yield str(result)


parts.register(Estimate, estimate_parts)


@parts.register
def _(result: Collected) -> Parts:
    yield outcome_line(result)


@parts.register
def _(result: Diagnosed) -> Parts:
    yield f"{result.failures} failures, {result.verified} with a verified diagnosis. {count_list(result.causes)}"
    if result.patterns:
        rows = ([p.failures, p.verified, p.cause, p.pattern, p.examples[0][:8]] for p in result.patterns[:LISTED])
        yield table_of(["failures", "verified", "cause", "pattern", "example"], rows)
    if result.suspect_verifier:
        yield f"The verifier is suspect on {len(result.suspect_verifier)} tasks:"
        yield from first_lines(f"task {task}: {why}" for task, why in result.suspect_verifier.items())
    if result.to_review:
        yield f"{len(result.to_review)} logs have no outcome. Read them with `show`, and `label` them, in this order:"
        yield from first_lines(
            f"{log.episode[:8]}: {'; '.join(log.signs) or 'no sign of trouble'}" for log in result.to_review
        )


@parts.register
def _(result: Imported) -> Parts:
    yield f"{outcome_line(result)} {result.new} are new to the run. Formats: {count_list(result.formats)}"
    if result.skipped:
        yield f"Records that are no episode of their own: {count_list(result.skipped)}"
        yield from first_lines(f"{skip.place}: {skip.detail}" for skip in result.skips)
    if result.replay:
        yield f"Replay: {count_list(result.replay)}"


@parts.register
def _(result: Labelled) -> Parts:
    changes = f"{result.outcomes_changed} change an outcome, {result.wrong_turns} name a wrong turn"
    yield f"Stored {result.labels} labels: {changes}, and {result.vetoes} are vetoes."


@parts.register
def _(result: Mined) -> Parts:
    def passes(lift: Lift | None) -> list[str]:
        return [f"{lift.with_skill}/{lift.failures}", f"{lift.without_skill}/{lift.failures}"] if lift else []

    rows = ([skill.text, skill.mined_from or "", *passes(skill.lift)] for skill in result.skills)
    yield table_of(["skill", "mined from", "passes with it", "without"], rows)
    yield f"Wrote {len(result.skills)} skills to {result.out}."
    if result.no_skill:
        yield f"Contrasts that gave none: {count_list(result.no_skill)}"


@parts.register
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
    fate = f"; {review.rejection or f'accepted ({review.scope})'}" if review else ""
    verdict = f"{episode.verdict.outcome} ({episode.verdict.stop_reason}){fate} {episode.verdict.error}"
    yield f"{episode.id[:8]} {episode.method}, task {episode.task.id}: {verdict}"
    if episode.guidance:
        yield f"  withheld guidance: {episode.guidance}"
    yield from dialogue(episode.path, start, trained=review.trained if review else ())


@parts.register
def _(result: Repaired) -> Parts:
    if result.failures or not result.perturbed:
        yield f"Repaired {result.repaired} of {result.failures} failures."
    if result.perturbed:
        yield f"Perturbed {result.perturbed} verified passes."
    if result.by_method:
        yield funnel_table("method", result.by_method)


@parts.register
def _(result: Exported) -> Parts:
    yield f"Wrote {result.examples} examples to {result.out}. {left_out(result)}"
    if beside := [file.name for file in result.files if file != result.out]:
        yield f"Beside it: {', '.join(beside)}"


@parts.register
def _(result: Reflected) -> Parts:
    arms = {"first trial": result.first_trial, "plain retries": result.retry, "Reflexion": result.reflexion}
    rows = (
        [name, rate_cell(arm), arm.episodes, arm.usage.calls, arm.usage.sampled_tokens] for name, arm in arms.items()
    )
    yield table_of([f"{result.split} tasks", "passed", "episodes", "calls", "sampled tokens"], rows)
    yield f"Up to {result.trials} trials. A retry was started by: {result.retried_on}."
    if result.change:
        yield f"Reflexion against plain retries: {change_cell(result.change)} points."
    yield f"{result.vague} of {result.reflections} reflections were vague, and {result.still_vague} stayed so."
    if wrong := result.reflexion.wrongly_accepted:
        yield f"On {wrong} tasks Reflexion stopped at an answer that the verifier then failed."
    if spoiled := result.reflexion.spoiled:
        yield f"On {spoiled} tasks it retried a right answer, and lost it."
    if result.lifts:
        yield f"Measured {len(result.lifts)} lessons, which `mulligan lessons list` shows."


@parts.register
def _(result: Trained) -> Parts:
    steps, losses, metrics = (result.training[name] for name in ("steps", "losses", "metrics"))
    unit = {"dpo": "pairs", "grpo": "rollouts"}.get(result.objective, "examples")
    yield f"Trained on {result.examples} {unit} in {steps} steps. {left_out(result)}"
    if result.chats:
        yield f"Mixed in {result.chats.examples} chats. {left_out(result.chats)}"
    name, curve = ("reward", [step["reward"] for step in metrics]) if metrics else ("loss", losses)
    yield f"The {name} went from {curve[0]:.3f} to {curve[-1]:.3f}. Each step is logged in {result.log}"
    yield f"The checkpoint is {result.out}"


@parts.register
def _(result: RunStats) -> Parts:
    yield outcome_line(result)
    yield f"Stop reasons: {count_list(result.stop_reasons)}"
    if result.causes:
        yield f"Causes of failure: {count_list(result.causes)}"
    yield from spending_parts(result.spending)
    rows = ([method, *dict(counts).values()] for method, counts in result.outcomes_by_method.items())
    yield table_of(["method", *Outcomes.model_fields], rows)
    yield funnel_table("method", result.funnel_by_method | {"all": result.funnel})
    yield funnel_table("family", result.funnel_by_family)
    if metrics := result.agent_r:
        loops = {round: sum(counts.repeats.values()) for round, counts in metrics.loops.items()}
        rows = (
            [n, r.scored, r.verified, f"{r.length:.1f}", f"{loops.get(n, 0):.2f}"] for n, r in metrics.revisions.items()
        )
        yield table_of(["Agent-R round", "revisions", "verified", "revision length", "loops a failure"], rows)


@parts.register
def _(result: Audit) -> Parts:
    replay = (
        f"replayed {result.replayed} examples" if result.replayed else "replayed none (--env replays every example)"
    )
    yield f"Checked {result.episodes} episodes, and {replay}: {len(result.violations)} violations."
    yield from first_lines(f"{v.guarantee}: episode {v.episode}: {v.detail}" for v in result.violations)


@parts.register
def _(result: EnvReport) -> Parts:
    yield f"{result.environment} has {result.train_tasks} train and {result.test_tasks} test tasks."
    if result.with_reference < result.checked:
        yield f"{result.checked - result.with_reference} of those tried have no reference(), so no tool ran on them."
    yield f"Tried {result.checked}: {len(result.problems)} problems."
    yield from first_lines(f"{p.check}: {p.task and f'task {p.task}: '}{p.detail}" for p in result.problems)


@parts.register
def _(result: Scaffolded) -> Parts:
    yield f"Wrote {', '.join(map(str, result.files))}. Next: mulligan run {result.files[-1]}"


@parts.register
def _(result: Evaluation) -> Parts:
    models = [scores for scores in (result.baseline, result.model) if scores]
    rows = []
    for suite, score in result.model.suites.items():
        if score.planned:
            suites = [model.suites[suite] for model in models]
            change = [change_cell(result.change.get(suite))] if result.baseline else []
            rows.append([suite.replace("_", " "), *map(rate_cell, suites), *change])
            for kind in score.by_kind:
                parts = (each.by_kind.get(kind, Rate.of([])) for each in suites)
                rows.append([f"  {kind}", *(f"  {part.passed}/{part.scored}" for part in parts)])
    columns = ["before", "after", "change"] if result.baseline else ["passed"]
    yield table_of([f"{result.tasks} {result.split} tasks", *columns], rows)
    yield "Each rate has its 95% interval, then passed/scored of planned."
    yield from (f"{model.model} {_LINEAGE[model.lineage]}" for model in models if model.lineage in _LINEAGE)
    if result.trained_on:
        yield f"{result.trained_on} tasks are left out, because a model was trained on them."


@parts.register
def _(result: RunResult) -> Parts:
    funnels: dict[str, Funnel] = {}
    for number, round in enumerate(result.rounds, 1):
        yield f"Round {number}: {outcome_line(round.collected)}"
        funnels |= {f"{number} {name}": f for repaired in round.repaired for name, f in repaired.by_method.items()}
    yield funnel_table("round, method", funnels)
    yield from parts(result.evaluation)
    yield from parts(result.exported)
    if trained := result.on_policy or result.rounds[-1].trained:
        yield f"The checkpoint is {trained.out}"


@parts.register
def _(result: DemoResult) -> Parts:
    if sample := result.specimen:
        yield "\nOne repaired episode\n"
        yield from dialogue(sample.repair[: sample.branch], start=1)
        yield "\nThe model went on like this, and failed:"
        yield from dialogue(sample.failure, sample.branch)
        yield f"\nTold in private {sample.guidance!r}, it did this, which passed and is trained on without the advice:"
        yield from dialogue(sample.repair, sample.branch)
        yield ""
    yield from parts(result.details)
    yield f"Took {result.seconds / 60:.1f} minutes. The figures are in {result.details.run / 'results.json'}"
