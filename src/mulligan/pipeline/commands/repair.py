"""The `repair` stage."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.skills import Skill
from mulligan.data.examples import Funnel, belongs, select
from mulligan.data.review import PERTURB
from mulligan.data.stats import funnels_by
from mulligan.diagnosis.investigation import Investigator
from mulligan.methods.job import Job
from mulligan.methods.perturb.method import perturb_all, verified_passes
from mulligan.methods.repairing import Case, Repairer
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.commands.diagnose import investigate
from mulligan.pipeline.commands.import_episodes import adopt_imports
from mulligan.pipeline.commands.skills import mine, usable_failures
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner, open_job
from mulligan.pipeline.options import RepairOptions
from mulligan.pipeline.registry import load_methods
from mulligan.pipeline.roles import actor
from mulligan.rollout.branching import Runner
from mulligan.store import Candidate, Store


class Repaired(Funnel):
    job: str
    failures: int
    repaired: int
    """Failures with an accepted repair by any method."""
    perturbed: int
    """Verified passes that `perturb` started from."""
    by_method: dict[str, Funnel]


@command(RepairOptions)
def repair(run: Path, options: RepairOptions) -> Repaired:
    """Branch from each failure, and keep the repairs that pass the verifier and the checks."""
    return wait_for(repair_round(run, load_runner(options), options))


async def repair_round(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None = None, round: int = 0
) -> Repaired:
    """Repairs the failures of the job `collected`, or of the whole run."""
    if only_perturbs(options):
        return await _only_perturb(run, runner, options, collected, round)
    async with open_repairer(run, runner, options, collected, round) as (repairer, cases):
        job = repairer.job
        if options.budget:
            await repairer.repair_within(options.budget, cases, *_pool(job.store, collected))
        else:
            await repairer.repair_all(cases)
        perturbed = await _perturb(job, options, collected) if PERTURB in options.method else 0
        names = [*repairer.methods, PERTURB] if PERTURB in options.method else list(repairer.methods)
        failures, repaired = {case.failure for case in cases}, {case.failure for case in cases if case.accepted}
        return _result(job, names, failures=len(failures), repaired=len(repaired), perturbed=perturbed)


def only_perturbs(options: RepairOptions) -> bool:
    return all(method == PERTURB for method in options.method)


@asynccontextmanager
async def open_repairer(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None, round: int = 0, **more: Any
) -> AsyncIterator[tuple[Repairer, list[Case]]]:
    """`more` is whatever else identifies the job."""
    methods, settings = load_methods(options)
    runner, shared = repair_terms(runner, options, collected)
    settings |= shared | more
    families, skills = await failures_and_skills(run, runner, options, collected)
    async with open_job(run, "repair", runner, actor(options, run), options, round=round, **settings) as job:
        repairer = Repairer(job, methods, skills, options.attempts, options.keep)
        yield repairer, repairer.cases(families)


def repair_terms(runner: Runner, options: RepairOptions, collected: str | None) -> tuple[Runner, dict[str, Any]]:
    """The runner for a job of sampled repairs, and what identifies the job besides its methods' settings."""
    runner, settings = _marked(runner, options, collected)
    return runner, settings | {
        "temperature": options.temperature,
        "skills": digest(runner.factory.skills(options.skills)),
    }


async def failures_and_skills(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None
) -> tuple[dict[str, str], list[Skill]]:
    """The family of each failure to repair, which is diagnosed on the way, and the skills to repair them with."""
    skills = runner.factory.skills(options.skills)
    with Store.open(run, "write") as store:
        await adopt_imports(store, runner, options.concurrency)
        families = dict(islice(_failures(store, runner, options, collected), options.failures))
        investigator = Investigator(store, runner)
        await investigate(investigator, list(families), options.concurrency)
        if not skills:  # not from repairs, or a resumed job would find other skills than it started with
            skills = (await mine(investigator, list(families), None, options.concurrency, from_repairs=False)).skills
    return families, skills


def perturbing_job(
    store: Store, runner: Runner, options: RepairOptions, collected: str | None, round: int = 0, **more: Any
) -> Job:
    """No model takes part, so none is loaded or named."""
    runner, settings = _marked(runner, options, collected)
    identity = {"environment": runner.factory.identity, "seed": options.seed, "round": round, **settings, **more}
    id, concurrency = store.jobs.start(PERTURB, identity, {}), options.concurrency or DEFAULT_CONCURRENCY
    return Job(id, store, runner, None, options.seed, round, concurrency)


def _marked(runner: Runner, options: RepairOptions, collected: str | None) -> tuple[Runner, dict[str, Any]]:
    """The runner with the repairs' own pass mark, and the settings that identify every kind of repair job."""
    if not options.pass_mark:
        return runner, {"collected": collected}
    marked = Runner(runner.factory.with_pass_mark(options.pass_mark), runner.loop)
    return marked, {"collected": collected, "mark": options.pass_mark}


async def _only_perturb(
    run: Path, runner: Runner, options: RepairOptions, collected: str | None, round: int
) -> Repaired:
    with Store.open(run, "write") as store:
        job = perturbing_job(store, runner, options, collected, round)
        await adopt_imports(store, job.runner, options.concurrency)
        perturbed = await _perturb(job, options, collected)
        if not (perturbed or collected):
            raise MulliganError(
                f"{run} has no verified pass of {runner.factory.name} to perturb; collect or import some, "
                "or start from the reference solutions with `mulligan bench build`"
            )
        return _result(job, [PERTURB], failures=0, repaired=0, perturbed=perturbed)


async def _perturb(job: Job, options: RepairOptions, collected: str | None) -> int:
    """A round takes the passes that it collected, and the first takes the demonstrations too."""

    def is_wanted(source: Candidate) -> bool:
        return collected in (None, source.job) or (source.method == "demonstration" and job.round == 1)

    passes = verified_passes(job.store, job.runner.factory, options.dev_share, is_wanted)
    sources = [source.id for source in islice(passes, options.failures)]
    await perturb_all(job, sources, attempts=options.attempts, keep=options.keep, budget=options.budget)
    return len(sources)


def _result(job: Job, methods: Collection[str], **counts: int) -> Repaired:
    fates = [(c, rejection) for c, rejection in select(job.store, jobs=[job.id]) if belongs(c.method, methods)]
    funnel = Funnel.of(Counter(rejection for _, rejection in fates))
    return Repaired(**dict(funnel), **counts, job=job.id, by_method=funnels_by("method", fates))


def _failures(store: Store, runner: Runner, options: RepairOptions, collected: str | None) -> Iterator[tuple[str, str]]:
    """The id and family of each usable failure that this environment made or has reproduced."""
    foreign, own = None, False
    for failure in filter(None, map(store.episode, usable_failures(store, runner, options.dev_share, collected))):
        if runner.factory.made(failure):
            own = True
            yield failure.id, failure.task.family
        else:
            foreign = "logs that it does not reproduce" if failure.recorded else failure.environment
    if foreign and not own:
        raise MulliganError(f"{runner.factory.name} cannot repair failures that come from {foreign}; check --env")


def _pool(store: Store, collected: str | None) -> tuple[Counter[str], Counter[str]]:
    """The first attempts of each family, and those of them that are examples already."""
    first = [c for c in store.candidates() if c.method in FIRST_ATTEMPTS and collected in (None, c.job)]
    return Counter(c.family for c in first), Counter(c.family for c in first if not c.review.rejection)
