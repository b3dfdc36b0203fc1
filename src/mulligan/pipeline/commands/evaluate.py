"""The `eval` stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.evaluation.gate import gate
from mulligan.evaluation.habits import habit_changes, habit_scores
from mulligan.evaluation.history_file import read_histories
from mulligan.evaluation.results import Evaluation, Lineage, Scores, keep_evaluation
from mulligan.evaluation.scores import change_between, newly_failing, suite_change, suite_score
from mulligan.evaluation.sheets import SUITES, Sheet
from mulligan.evaluation.suites import Exam, Plan
from mulligan.models.lineage import read_lineage
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.eval_options import ComparisonOptions, EvalOptions
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.prompts import Prompting, read_prompting, taught_by
from mulligan.pipeline.roles import Role, actor, helper
from mulligan.rollout.branching import Runner


@dataclass(frozen=True)
class Lineup:
    """Who is evaluated, and on what."""

    roles: Sequence[Role]
    plan: Plan
    trained_on: int
    learnt_from: int


@command(EvalOptions)
def evaluate(run: Path, options: EvalOptions) -> Evaluation:
    """Measure success, recovery, cost and bad habits on held-out tasks, and compare models or prompts."""
    prompting = read_prompting(run, options)
    if options.max_drop and options.baseline is None and not prompting:
        raise MulliganError("--max-drop needs something to compare with; pass --baseline, or a prompt to try")
    return wait_for(evaluate_round(run, load_runner(options), options, prompting))


async def evaluate_round(
    run: Path, runner: Runner, options: EvalOptions, prompting: Prompting | None = None
) -> Evaluation:
    lineup = line_up(run, runner, options, prompting)
    sheets = [await sit(run, runner, role, options, lineup.plan) for role in lineup.roles]
    result = summarise(run, runner, lineup, sheets)
    checks = gate(result, **options.thresholds(), min_coverage=options.min_coverage)
    keep_evaluation(result := result.model_copy(update={"checks": tuple(checks)}))
    return result


def line_up(run: Path, runner: Runner, options: EvalOptions, prompting: Prompting | None = None) -> Lineup:
    roles = compared_roles(run, options, prompting)
    if options.samples > 1 and not (options.temperature or options.user_model) and roles[-1].is_embedded:
        raise MulliganError("greedy samples are all the same; pass --samples 1, or a temperature above 0")
    factory, seen = runner.factory, runner.factory.with_relatives(trained_tasks(roles))
    read_histories(options.histories, factory.name)  # a bad file is found before a model is loaded
    in_split = factory.tasks(options.split, options.dev_share)
    untrained = [task for task in in_split if task.fingerprint not in seen]
    taught = taught_by(prompting.sources, factory.tasks("train") + factory.tasks("test")) if prompting else set()
    if not (unseen := [task for task in untrained if task.fingerprint not in taught]):
        source = "the lessons or skills" if untrained else "training"
        fix = "raise --dev-share, before training" if options.split == "dev" else "add some to tasks()"
        raise MulliganError(f"no {options.split} task is held out from {source}; {fix}")
    suites = [suite for suite in SUITES if suite in options.chosen_suites()]
    plan = Plan(unseen[: options.tasks], options.split, suites, options.samples, options.histories)
    return Lineup(roles, plan, len(in_split) - len(untrained), len(untrained) - len(unseen))


def compared_roles(run: Path, options: ComparisonOptions, prompting: Prompting | None = None) -> list[Role]:
    """The baseline comes first, so that the erroneous histories hold its mistakes."""
    baseline, model = helper(options, run, "baseline", options.baseline), actor(options, run)
    if baseline and baseline.identity == model.identity and _differ(baseline, model):
        raise MulliganError(
            f"both models are called {model.name}, and a run knows a model by name; "
            'rename one, or give it as {"name": ..., "label": "old"}'
        )
    if prompting:
        return [baseline or replace(model, part="baseline"), replace(model, prompt=prompting.prompt)]
    return [baseline, model] if baseline else [model]


async def sit(run: Path, runner: Runner, role: Role, options: EvalOptions, plan: Plan) -> Sheet:
    async with open_job(run, "eval", runner, role, options, **options.job_settings()) as job:
        return await Exam(job, plan).run()


def summarise(run: Path, runner: Runner, lineup: Lineup, sheets: Sequence[Sheet]) -> Evaluation:
    """From a sheet for each role. With two, the second is compared with the first."""
    *baseline, model = (_scores(role, sheet) for role, sheet in zip(lineup.roles, sheets, strict=True))
    plan, after = lineup.plan, sheets[-1]
    before = sheets[0] if baseline else replace(after, entries={})
    return Evaluation(
        id=digest([sheet.job for sheet in sheets], replace(plan, tasks=()), [t.fingerprint for t in plan.tasks])[:12],
        run=run,
        environment=runner.factory.identity,
        split=plan.split,
        tasks=len(plan.tasks),
        samples=plan.samples,
        trained_on=lineup.trained_on,
        learnt_from=lineup.learnt_from,
        model=model,
        baseline=baseline[0] if baseline else None,
        change={suite: change for suite in plan.suites if (change := suite_change(before, after, suite))},
        overall=change_between(before.entries, after.entries),
        habit_change=habit_changes(before, after),
        newly_failing=newly_failing(before, after),
        newly_passing=newly_failing(after, before),
    )


def trained_tasks(roles: Sequence[Role]) -> set[str]:
    return {task for role in roles if role.has_weights and (line := read_lineage(role.name)) for task in line.tasks}


def lineage_of(role: Role) -> Lineage:
    return "unknown" if not role.has_weights else "checked" if read_lineage(role.name) else "none recorded"


def _differ(one: Role, other: Role) -> bool:
    places = [{address.url for address in role.servers} for role in (one, other)]
    return places[0] != places[1] or (not one.is_embedded and one.model != other.model)


def _scores(role: Role, sheet: Sheet) -> Scores:
    return Scores(
        model=f"{role.name} ({role.label})" if role.label else role.name,
        job=sheet.job,
        lineage=lineage_of(role),
        prompt=role.prompt,
        suites={suite: suite_score(sheet, suite, role.price) for suite in sheet.suites},
        habits=habit_scores(sheet),
    )
