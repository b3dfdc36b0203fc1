"""Runs one agent through the suites."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.environment import Step
from mulligan.core.episode import History, Origin
from mulligan.core.errors import EnvError
from mulligan.core.record import derive_seed, digest
from mulligan.core.tasks import Split, Task
from mulligan.evaluation import probes
from mulligan.evaluation.habits import loops, repeats_a_write
from mulligan.evaluation.histories import build_history
from mulligan.evaluation.history_file import read_histories, write_histories
from mulligan.evaluation.sheets import MAIN_SUITES, Entry, Key, Sheet, Suite
from mulligan.methods.job import Job, for_each
from mulligan.rollout.branching import Branch, Briefing

log = logging.getLogger(__name__)
Item = tuple[Suite, Task, int]
_SOURCES: tuple[Suite, ...] = ("faulted", "clean")
"""Where a model's own mistakes are looked for."""


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Task]
    split: Split
    suites: Sequence[Suite] = MAIN_SUITES
    samples: int = 1
    histories: Path | None = None
    """A file of erroneous histories. They come before the run's own, and those that it lacks are added to it."""


class Exam:
    """One agent's way through a plan. The first agent on a task freezes its erroneous history, for every later one."""

    def __init__(self, job: Job, plan: Plan) -> None:
        self._job, self._plan = job, plan
        self._frozen = job.store.histories(job.runner.factory.identity)
        self._filed = read_histories(plan.histories, job.runner.factory.name)
        self._crashes: list[EnvError] = []

    @property
    def _histories(self) -> Mapping[str, History | None]:
        return self._frozen | self._filed

    def items(self) -> list[Item]:
        """Every episode that may be needed, with the first attempts that missing histories are made from."""
        plan, known = self._plan, self._histories
        items = [
            (suite, task, sample)
            for suite in plan.suites
            for task in plan.tasks
            for sample in range(plan.samples)
            if suite != "recovery" or known.get(task.fingerprint, True)
        ]
        unfrozen = [task for task in plan.tasks if "recovery" in plan.suites and task.fingerprint not in known]
        return items + [(suite, task, 0) for suite in _SOURCES if suite not in plan.suites for task in unfrozen]

    def origin(self, suite: Suite, task: Task, sample: int) -> Origin:
        origin = self._job.origin(f"eval-{suite}", task, self._plan.split, *([sample] if sample else []))
        filed = self._filed.get(task.fingerprint) if suite == "recovery" else None
        if filed and filed != self._frozen.get(task.fingerprint):  # another start makes another episode
            return origin.model_copy(update={"id": digest(origin.id, filed)})
        return origin

    async def run(self) -> Sheet:
        job, plan = self._job, self._plan
        await job.for_each("eval", [item for item in self.items() if item[0] != "recovery"], self._play)
        if "recovery" in plan.suites:
            await self._freeze_missing()
            known = self._histories
            recoveries = [item for item in self.items() if item[0] == "recovery" and item[1].fingerprint in known]
            await job.for_each("eval recovery", recoveries, self._play)
        entries = {}
        for suite, task, sample in self.items():
            episode = job.store.episode(self.origin(suite, task, sample).id)
            if suite in plan.suites and (episode or suite == "recovery"):
                entries[Key(suite, task.fingerprint, sample)] = Entry(task, episode)
        return Sheet(job.id, plan.suites, plan.samples, entries, await self._references(entries))

    async def _play(self, item: Item) -> None:
        job, origin = self._job, self.origin(*item)
        if job.stored(origin) or not (briefing := await job.brief(origin)):
            return
        try:
            branch = await self._branch(item[0], origin, briefing)
        except EnvError as error:
            job.record_unscored(origin, error)
            return
        if branch:
            await job.run(branch, briefing)

    async def _branch(self, suite: Suite, origin: Origin, briefing: Briefing) -> Branch | None:
        """None if the suite has nothing for this task."""
        task = origin.task
        match suite:
            case "clean":
                return Branch(origin)
            case "faulted" | "held_out_faults":
                seed = derive_seed(self.origin(suite, task, 0).seed, "faults")  # every sample meets the same fault
                faults = briefing.schedule(seed, held_out=suite == "held_out_faults")
                return (
                    Branch(origin.model_copy(update={"faults": faults, "variant": faults[0].kind})) if faults else None
                )
            case "recovery":
                return await self._recovery(origin)
            case "midway":
                probe = probes.midway(task, briefing)
            case "doubt":
                probe = probes.doubt(task, briefing)
            case "wrong_advice":
                probe = await probes.wrong_advice(self._job.runner, task, briefing)
        return probe and Branch(origin.model_copy(update={"variant": probe[0]}), context=probe[1])

    async def _recovery(self, origin: Origin) -> Branch:
        fingerprint = origin.task.fingerprint
        history = self._filed.get(fingerprint) or self._frozen[fingerprint]
        assert history is not None
        path = history.path
        if history != self._frozen.get(fingerprint):  # a file outlives edits to the system prompt and the tools
            async with self._job.runner.restored(origin.task, (), ()) as session:
                path = (session.path[0], *path[1:])
        kind = f"{history.kind}, damaging" if history.damaging else history.kind
        return Branch(origin.model_copy(update={"faults": history.faults, "variant": kind}), path)

    async def _freeze_missing(self) -> None:
        job, plan, known = self._job, self._plan, self._histories
        await for_each("freeze", [t for t in plan.tasks if t.fingerprint not in known], self._freeze, job.concurrency)
        if crashes := self._crashes:
            log.warning(
                "%d erroneous histories could not be made: %s. The same command tries again.", len(crashes), crashes[0]
            )
        wanted = {task.fingerprint for task in plan.tasks} - self._filed.keys()
        if plan.histories and (new := {task: self._frozen[task] for task in wanted & self._frozen.keys()}):
            write_histories(plan.histories, job.runner.factory.name, self._filed | new)

    async def _freeze(self, task: Task) -> None:
        job = self._job
        tries = [episode for suite in _SOURCES if (episode := job.store.episode(self.origin(suite, task, 0).id))]
        if any(episode.verdict.outcome == "unscored" for episode in tries):
            return
        failure = next((episode for episode in tries if not episode.passed), None)
        try:
            history = await build_history(job.runner, task, await job.runner.brief(task), failure)
        except EnvError as error:  # an outage must not leave the task without a history for good
            self._crashes.append(error)
            return
        job.store.freeze_history(job.runner.factory.identity, task, history)
        self._frozen[task.fingerprint] = history

    async def _references(self, entries: Mapping[Key, Entry]) -> dict[str, Sequence[Step]]:
        references: dict[str, Sequence[Step]] = {}
        for key, entry in entries.items():
            if key.task not in references and (e := entry.scored) and (loops(e, ()) or repeats_a_write(e, ())):
                with suppress(EnvError):
                    references[key.task] = (await self._job.runner.brief(entry.task)).reference
        return references
