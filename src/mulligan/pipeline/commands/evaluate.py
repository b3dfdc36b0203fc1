"""The `eval` stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.core.tasks import Task
from mulligan.evaluation.rates import Change
from mulligan.evaluation.suites import SUITES, Sheet, Suite, SuiteScore, run_suites
from mulligan.models.lineage import read_lineage
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.roles import Role, actor, helper
from mulligan.rollout.branching import Runner


class Scores(Record):
    model: str
    lineage: Literal["checked", "none recorded", "unknown"]
    """Whether the tasks are known to be held out. A served model's lineage is unknown."""
    suites: dict[Suite, SuiteScore]


class Evaluation(Record):
    split: str
    tasks: int
    trained_on: int
    """Tasks of the split that are left out, because a model or its ancestor trained on them."""
    model: Scores
    baseline: Scores | None
    change: dict[Suite, Change]


@command(EvalOptions)
def evaluate(run: Path, options: EvalOptions) -> Evaluation:
    """Measure success on held-out tasks, with and without faults, and recovery from fixed mistakes."""
    return wait_for(evaluate_round(run, load_runner(options), options))


def compared_roles(run: Path, options: EvalOptions) -> list[Role]:
    """The baseline comes first, so that the erroneous histories hold its mistakes."""
    roles = [*filter(None, [helper(options, run, "baseline", options.baseline)]), actor(options, run)]
    if len(roles) == 2 and roles[0].identity == roles[1].identity and _differ(*roles):
        raise MulliganError(f"both models are called {roles[0].name}, and a run knows a model by name; rename one")
    return roles


def unseen_tasks(runner: Runner, options: EvalOptions, roles: Sequence[Role]) -> list[Task]:
    seen = {task for role in roles if role.is_embedded and (line := read_lineage(role.name)) for task in line.tasks}
    if unseen := [t for t in runner.factory.tasks(options.split, options.dev_share) if t.fingerprint not in seen]:
        return unseen
    fix = "raise --dev-share, before training" if options.split == "dev" else "add some to tasks()"
    raise MulliganError(f"no {options.split} task is held out from training; {fix}")


async def evaluate_round(run: Path, runner: Runner, options: EvalOptions) -> Evaluation:
    roles = compared_roles(run, options)
    in_split, unseen = runner.factory.tasks(options.split, options.dev_share), unseen_tasks(runner, options, roles)
    tasks = unseen[: options.tasks]

    sheets = []
    for role in roles:
        async with open_job(run, "eval", runner, role, options, **options.job_settings()) as job:
            sheets.append(await run_suites(job, tasks, options.split))
    *baseline, model = (_scores(role, sheet) for role, sheet in zip(roles, sheets, strict=True))
    changes = {suite: sheets[1].change_from(sheets[0], suite) for suite in SUITES if baseline}
    return Evaluation(
        split=options.split,
        tasks=len(tasks),
        trained_on=len(in_split) - len(unseen),
        model=model,
        baseline=baseline[0] if baseline else None,
        change={suite: change for suite, change in changes.items() if change},
    )


def _differ(one: Role, other: Role) -> bool:
    return one.base_url != other.base_url or (not one.is_embedded and one.model != other.model)


def _scores(role: Role, sheet: Sheet) -> Scores:
    return Scores(
        model=role.name,
        lineage="unknown" if not role.is_embedded else "checked" if read_lineage(role.name) else "none recorded",
        suites={suite: sheet.score(suite) for suite in SUITES},
    )
