"""The stages that sample training data: `collect` and `repair`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.skills import load_skills
from mulligan.core.tasks import Task
from mulligan.data.examples import Funnel, select
from mulligan.data.stats import Outcomes, funnels_by
from mulligan.methods import collecting, repairing
from mulligan.methods.job import Job
from mulligan.methods.resft import METHODS
from mulligan.pipeline.command import command, wait_for
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.options import CollectOptions, RepairOptions
from mulligan.pipeline.roles import actor
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Collected(Outcomes):
    job: str


class Repaired(Funnel):
    job: str
    failures: int
    repaired: int
    """Failures with an accepted repair by any method."""
    by_method: dict[str, Funnel]


@command(CollectOptions)
def collect(run: Path, options: CollectOptions) -> Collected:
    """Run the agent on train tasks, and store every episode."""
    runner = load_runner(options)
    return wait_for(collect_round(run, runner, options, train_tasks(runner, options.dev_share)[: options.tasks]))


@command(RepairOptions)
def repair(run: Path, options: RepairOptions) -> Repaired:
    """Branch from each failure, and keep the repairs that pass the verifier and the checks."""
    return wait_for(repair_round(run, load_runner(options), options))


def train_tasks(runner: Runner, dev_share: float) -> list[Task]:
    if tasks := runner.factory.tasks("train", dev_share):
        return tasks
    raise MulliganError(f"{runner.factory.name} has no train tasks apart from its test tasks; add some to tasks()")


async def collect_round(
    run: Path, runner: Runner, options: CollectOptions, tasks: Sequence[Task], round: int = 0
) -> Collected:
    settings = options.model_dump(include={"temperature", "faults", "mistakes"})
    async with open_job(run, "collect", runner, actor(options, run), options, round=round, **settings) as job:
        await collecting.collect(job, tasks, samples=options.samples, faults=options.faults, mistakes=options.mistakes)
        return Collected(job=job.id, **dict(Outcomes.of(job.outcomes)))


async def demonstrate(run: Path, runner: Runner, tasks: Sequence[Task]) -> Collected:
    with Store.open(run, "create") as store:
        job = Job(store.start_job("demonstrate", {"environment": runner.factory.identity}, {}), store, runner, None)
        await collecting.demonstrate(job, tasks)
        return Collected(job=job.id, **dict(Outcomes.of(job.outcomes)))


async def repair_round(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None = None, round: int = 0
) -> Repaired:
    """Repairs the failures of the job `collected`, or of the whole run."""
    if unknown := [name for name in options.method if name not in METHODS]:
        raise MulliganError(f"there is no method {unknown[0]}; choose among {', '.join(METHODS)}")
    skills = load_skills(options.skills) if options.skills else list(runner.factory.cls.skills())
    with Store.open(run) as store:
        failures = _failures(store, runner, options, collected)[: options.failures]
    settings = options.model_dump(include={"temperature"}) | {"skills": digest(skills), "collected": collected}
    async with open_job(run, "repair", runner, actor(options, run), options, round=round, **settings) as job:
        methods = {name: METHODS[name] for name in options.method}
        accepted = await repairing.repair(job, failures, methods, skills, options.attempts)
        fates = [(c, rejection) for c, rejection in select(job.store, jobs=[job.id]) if c.method in methods]
        return Repaired(
            **dict(Funnel.of(Counter(rejection for _, rejection in fates))),
            job=job.id,
            failures=len(failures),
            repaired=len(accepted),
            by_method=funnels_by("method", fates),
        )


def _failures(store: Store, runner: Runner, options: RepairOptions, collected: str | None) -> list[str]:
    """Those of this environment, without any whose task has since been held out."""
    factory = runner.factory
    held_out = {task.fingerprint for task in factory.tasks("test") + factory.tasks("dev", options.dev_share)}
    failures = list(store.episodes(job=collected, method="collect", outcome="failed"))
    own = [failure for failure in failures if factory.made(failure)]
    if failures and not own:
        raise MulliganError(f"the run's failures come from {failures[0].environment}; pass that class as --env")
    return [failure.id for failure in own if failure.task.fingerprint not in held_out]
