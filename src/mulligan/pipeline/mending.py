"""The `repair` stage."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.skills import load_skills
from mulligan.data.examples import Funnel, select
from mulligan.data.stats import funnels_by
from mulligan.methods.attempt import Method
from mulligan.methods.repairing import Repairer
from mulligan.methods.resft import METHODS
from mulligan.pipeline.command import command, wait_for
from mulligan.pipeline.diagnosing import diagnose_failures
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.options import RepairOptions
from mulligan.pipeline.roles import actor
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Repaired(Funnel):
    job: str
    failures: int
    repaired: int
    """Failures with an accepted repair by any method."""
    by_method: dict[str, Funnel]


@command(RepairOptions)
def repair(run: Path, options: RepairOptions) -> Repaired:
    """Branch from each failure, and keep the repairs that pass the verifier and the checks."""
    return wait_for(repair_round(run, load_runner(options), options))


async def repair_round(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None = None, round: int = 0
) -> Repaired:
    """Repairs the failures of the job `collected`, or of the whole run."""
    methods = load_methods(options)
    skills = load_skills(options.skills) if options.skills else list(runner.factory.cls.skills())
    with Store.open(run, "write") as store:
        families = dict(islice(_failures(store, runner, options, collected), options.failures))
        await diagnose_failures(store, runner, list(families))
    settings = options.model_dump(include={"temperature"}) | {"skills": digest(skills), "collected": collected}
    async with open_job(run, "repair", runner, actor(options, run), options, round=round, **settings) as job:
        repairer = Repairer(job, methods, skills, options.attempts, options.keep)
        cases = repairer.cases(families)
        if options.budget:
            await repairer.repair_within(options.budget, cases, *_pool(job.store, collected))
        else:
            await repairer.repair_all(cases)
        fates = [(c, rejection) for c, rejection in select(job.store, jobs=[job.id]) if c.method in methods]
        return Repaired(
            **dict(Funnel.of(Counter(rejection for _, rejection in fates))),
            job=job.id,
            failures=len(families),
            repaired=len({case.failure for case in cases if case.accepted}),
            by_method=funnels_by("method", fates),
        )


def load_methods(options: RepairOptions) -> dict[str, Method]:
    if unknown := [name for name in options.method if name not in METHODS]:
        raise MulliganError(f"there is no method {unknown[0]}; choose among {', '.join(METHODS)}")
    return {name: METHODS[name] for name in options.method}


def _failures(store: Store, runner: Runner, options: RepairOptions, collected: str | None) -> Iterator[tuple[str, str]]:
    """The id and family of each failure that this environment made, unless it is vetoed or has since been held out."""
    factory, vetoed = runner.factory, store.findings.vetoed()
    held_out = {task.fingerprint for task in factory.tasks("test") + factory.tasks("dev", options.dev_share)}
    foreign, own = None, False
    for method in FIRST_ATTEMPTS:
        for failure in store.episodes(job=collected, method=method, outcome="failed", split="train"):
            if failure.recorded or not factory.made(failure):
                foreign = failure
            elif failure.task.fingerprint not in held_out and failure.id not in vetoed:
                own = True
                yield failure.id, failure.task.family
    if foreign and not own:
        source = "logs that it does not reproduce" if foreign.recorded else foreign.environment
        raise MulliganError(f"{factory.name} cannot repair these failures, which come from {source}; check --env")


def _pool(store: Store, collected: str | None) -> tuple[Counter[str], Counter[str]]:
    """The first attempts of each family, and those of them that are examples already."""
    first = [c for c in store.candidates() if c.method in FIRST_ATTEMPTS and collected in (None, c.job)]
    return Counter(c.family for c in first), Counter(c.family for c in first if not c.review.rejection)
