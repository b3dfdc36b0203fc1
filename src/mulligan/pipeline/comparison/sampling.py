"""An arm's repairs, under the cap on sampled tokens.

The tries have one order: a first try on each task's failures, task by task, then a second, and so on. An arm keeps the
longest start of that order that fits. So neither concurrency, timing nor a stop decides what it trains on.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from mulligan.core.record import digest
from mulligan.data.examples import select
from mulligan.data.review import PERTURB
from mulligan.methods.perturb.method import perturb_all
from mulligan.methods.repairing import Case, Repairer
from mulligan.pipeline.commands.repair import only_perturbs, open_repairer, perturbing_job
from mulligan.pipeline.options import RepairOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store

_FIRST_WAVE = 8
_GROWTH = 8


@dataclass
class Sampled:
    jobs: list[str] = field(default_factory=list)
    kept: dict[str, int] = field(default_factory=dict)
    """The sampled tokens of each candidate that fits, by its id."""
    discarded_tokens: int = 0
    """More than 0 once the cap is reached."""

    @property
    def tokens(self) -> int:
        return sum(self.kept.values())


async def sample_arm(run: Path, runner: Runner, options: RepairOptions, collected: str, cap: int) -> Sampled:
    """Each arm has jobs of its own. The cap does not identify them, so a higher one goes on from a lower."""
    names = [method if isinstance(method, str) else method.__name__ for method in options.method]
    arm = digest(sorted(name.rpartition(":")[2] for name in names), options.attempts, options.keep, options.failures)
    sampled = Sampled()
    if not only_perturbs(options):
        async with open_repairer(run, runner, options, collected, arm=arm) as (repairer, cases):
            sampled = await repair_under(cap, repairer, cases)
    if PERTURB in options.method:
        with Store.open(run, "write") as store:
            job = perturbing_job(store, runner, options, collected, arm=arm)
            passes = [candidate.id for candidate, rejection in select(store, jobs=[collected]) if not rejection]
            await perturb_all(
                job, passes[: options.failures], attempts=options.attempts, keep=options.keep, budget=None
            )
            sampled.jobs.append(job.id)
            sampled.kept |= {candidate.id: 0 for candidate in store.candidates() if candidate.job == job.id}
    return sampled


async def repair_under(cap: int, repairer: Repairer, cases: Sequence[Case]) -> Sampled:
    job, by_task = repairer.job, defaultdict(list)
    for case in cases:
        failure = job.store.episode(case.failure)
        assert failure is not None
        by_task[failure.task.fingerprint].append(case)
    queue = deque(sorted(by_task, key=lambda task: digest(job.seed, task)))
    sampled, spent, turns, size = Sampled([job.id]), 0, 0, _FIRST_WAVE
    while queue:
        wave = {task: by_task[task] for task in (queue.popleft() for _ in range(min(size, len(queue))))}
        for costs in await _advance(repairer, wave):
            new = {id: tokens for id, tokens in costs.items() if id not in sampled.kept}
            if sampled.discarded_tokens or spent + sum(new.values()) > cap:
                sampled.discarded_tokens += sum(new.values())
            else:
                sampled.kept |= new
                spent += sum(new.values())
        if sampled.discarded_tokens:
            break
        queue.extend(task for task, its_cases in wave.items() if not all(case.closed for case in its_cases))
        turns += len(wave)
        # As many as are likely to fit. The size decides only how much is discarded.
        size = min(ceil((cap - spent) * turns / max(spent, 1)) + 1, _GROWTH * turns)
    return sampled


async def _advance(repairer: Repairer, wave: dict[str, list[Case]]) -> list[dict[str, int]]:
    """Gives each task's candidates so far, with their sampled tokens.

    The store does not say which try a search's episode served, so a task with a search takes all its tries at once.
    """

    def still_open(tasks: Sequence[str]) -> list[Case]:
        return [case for task in tasks for case in wave[task] if not case.closed]

    await repairer.job.for_each("repair", still_open(list(wave)), repairer.advance)
    await repairer.repair_all(still_open([task for task in wave if _search(repairer, task)]))
    return [
        {id: usage.sampled_tokens for case in cases for id, usage in case.usage.items()} | _search(repairer, task)
        for task, cases in wave.items()
    ]


def _search(repairer: Repairer, task: str) -> dict[str, int]:
    """The sampled tokens of the episodes that a method ran on the way to its tries."""
    store, where = repairer.job.store, {"job": repairer.job.id, "task": task}
    tries = {id for method in repairer.methods for id in store.episode_ids(**where, method=method)}
    episodes = filter(None, (store.episode(id) for id in store.episode_ids(**where) if id not in tries))
    return {episode.id: (episode.usage + episode.user_usage).sampled_tokens for episode in episodes}
