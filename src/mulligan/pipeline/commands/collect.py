"""The `collect` stage, and demonstrations for a warm start."""

from collections.abc import Sequence
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.tasks import Task
from mulligan.data.stats import Outcomes
from mulligan.methods import collecting
from mulligan.methods.job import Job
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.options import CollectOptions
from mulligan.pipeline.roles import actor
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Collected(Outcomes):
    job: str


@command(CollectOptions)
def collect(run: Path, options: CollectOptions) -> Collected:
    """Run the agent on train tasks, and store every episode."""
    runner = load_runner(options)
    return wait_for(collect_round(run, runner, options, train_tasks(runner, options.dev_share)[: options.tasks]))


def train_tasks(runner: Runner, dev_share: float) -> list[Task]:
    if tasks := runner.factory.tasks("train", dev_share):
        return tasks
    raise MulliganError(f"{runner.factory.name} has no train tasks apart from its test tasks; add some to tasks()")


async def collect_round(
    run: Path, runner: Runner, options: CollectOptions, tasks: Sequence[Task], round: int = 0
) -> Collected:
    settings = options.job_settings()
    async with open_job(run, "collect", runner, actor(options, run), options, round=round, **settings) as job:
        await collecting.collect(job, tasks, samples=options.samples, faults=options.faults, mistakes=options.mistakes)
        return Collected(job=job.id, **dict(Outcomes.of(job.outcomes)))


async def demonstrate(run: Path, runner: Runner, tasks: Sequence[Task]) -> Collected:
    with Store.open(run, "create") as store:
        job = Job(store.jobs.start("demonstrate", {"environment": runner.factory.identity}, {}), store, runner, None)
        await collecting.demonstrate(job, tasks)
        return Collected(job=job.id, **dict(Outcomes.of(job.outcomes)))
