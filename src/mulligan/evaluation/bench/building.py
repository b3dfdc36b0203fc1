"""Fills a benchmark's quotas: as many items of each perturbation, spread over as many tasks as there are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mulligan.core.episode import FINISHED, Episode, Review
from mulligan.core.errors import EnvError
from mulligan.core.record import Record
from mulligan.core.tasks import Split, Task
from mulligan.data.review import review_log, with_reference
from mulligan.methods.job import Job, for_each
from mulligan.methods.perturb.method import decide, planned
from mulligan.methods.perturb.perturbations import KINDS, Kind
from mulligan.rollout.branching import Branch

_LEAST_CHOOSY_FIRST: tuple[Kind, ...] = ("argument", "repeat", "swap", "omit")
"""Each kind prefers unused tasks. If `swap` went first, it would leave the others only tasks with a single call."""


class Quota(Record):
    wanted: int
    items: int
    """Fewer than were wanted if the tasks allow no more. Other perturbations never make up for it."""
    rejections: dict[str, int]


@dataclass
class Builder:
    job: Job
    split: Split
    tasks: Sequence[Task]
    passes: Mapping[str, str]
    """The id of a verified episode that the run holds, by task fingerprint."""
    unusable: Counter[str] = field(default_factory=Counter)
    """Tasks that were tried and have no verified episode, by reason."""
    used: set[str] = field(default_factory=set)
    """Tasks that gave an item."""
    _sources: dict[str, tuple[Episode, Review | None] | None] = field(default_factory=dict)

    async def build(self, size: int) -> tuple[list[str], dict[str, Quota]]:
        """The items' episodes, in which the perturbations take turns, and how each quota was met."""
        items: list[tuple[int, str]] = []
        quotas: dict[str, Quota] = {}
        for kind in _LEAST_CHOOSY_FIRST:
            ids, quotas[kind] = await self._fill(kind, len(range(KINDS.index(kind), size, len(KINDS))))
            items += enumerate(ids)
        return [id for _, id in sorted(items, key=lambda item: item[0])], {kind: quotas[kind] for kind in KINDS}

    async def _fill(self, kind: Kind, wanted: int) -> tuple[list[str], Quota]:
        """Unused tasks come first, and all get a try before any gets a second. A wave is what is still missing."""
        queue = [(task, 0) for task in sorted(self.tasks, key=lambda task: task.fingerprint in self.used)]
        accepted: list[str] = []
        rejections: Counter[str] = Counter()
        tried: dict[tuple[str, int], tuple[str, str | None]] = {}
        struck = self.job.store.findings.vetoed() | self.job.store.findings.failed_by_label()

        async def attempt(item: tuple[Task, int]) -> None:
            task, number = item
            if (found := await self._source(task)) and number < len(options := planned(self.job, found[0], kind)):
                (source, decision), (origin, perturbation) = found, options[number]
                fate = await decide(self.job, origin, source, perturbation, source_review=decision)
                tried[task.fingerprint, number] = origin.id, "vetoed" if origin.id in struck else fate.rejection

        while wave := queue[: wanted - len(accepted)]:
            del queue[: len(wave)]
            await for_each(f"{self.split} {kind}", wave, attempt, self.job.concurrency)
            for task, number in wave:
                if outcome := tried.pop((task.fingerprint, number), None):
                    queue.append((task, number + 1))
                    id, rejection = outcome
                    if rejection:
                        rejections[rejection] += 1
                    else:
                        accepted.append(id)
                        self.used.add(task.fingerprint)
        return accepted, Quota(wanted=wanted, items=len(accepted), rejections=dict(rejections.most_common()))

    async def _source(self, task: Task) -> tuple[Episode, Review | None] | None:
        if task.fingerprint not in self._sources:
            found = await self._find_source(task)
            if isinstance(found, str):
                self.unusable[found] += 1
            self._sources[task.fingerprint] = None if isinstance(found, str) else found
        return self._sources[task.fingerprint]

    async def _find_source(self, task: Task) -> tuple[Episode, Review | None] | str:
        """A held-out task prefers its reference, so that no model is scored against its own answers."""
        store, runner = self.job.store, self.job.runner
        origin = self.job.origin("demonstration", task, self.split)
        earlier = store.episode(self.passes.get(task.fingerprint, ""))
        if self.split == "train" and earlier:
            return earlier, None
        if stored := store.episode(origin.id):  # one of a train task is among the passes, unless a label struck it
            return "vetoed" if self.split == "train" else (stored, None)
        try:
            briefing = await runner.brief(task)
        except EnvError:
            return "unscored"
        if not briefing.reference:
            return (earlier, None) if earlier else "no_reference"
        played = await runner.run(Branch(origin, script=briefing.reference), None)
        if not played.passed or played.verdict.stop_reason not in FINISHED:
            return f"reference_{played.verdict.outcome}"
        episode = with_reference(played, briefing.reference_calls)
        return episode, review_log(episode, briefing.hidden) if self.split == "train" else None
