"""A resumable batch of episodes."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mulligan.core.episode import Episode, Origin, Review
from mulligan.core.errors import EnvError, LimitError, ModelError, MulliganError
from mulligan.core.progress import progress
from mulligan.core.record import derive_seed, digest
from mulligan.core.tasks import Split, Task
from mulligan.data.review import review, review_log, with_reference
from mulligan.rollout.branching import Branch, Briefing, Runner, unscored
from mulligan.rollout.loop import Agent
from mulligan.store import Store

log = logging.getLogger(__name__)
Item = TypeVar("Item")
_OUTAGE_LENGTH = 32


@dataclass
class Job:
    id: str
    store: Store
    runner: Runner
    agent: Agent | None
    seed: int = 0
    round: int = 0
    concurrency: int = 16
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of every episode that the job has met, run now or stored before."""
    _errors: list[str] = field(default_factory=list)
    _unanswered: int = 0

    def origin(self, method: str, task: Task, split: Split, *key: object, **fields: Any) -> Origin:
        """`key` tells apart the episodes of one method and task. Models that are compared get the same seeds."""
        place = (self.round, method, task.fingerprint, *key)
        seed = derive_seed(self.seed, *place)
        loop = [self.runner.loop.identity] if self.runner.loop else []  # a job without a model depends on it too
        id = digest(self.id, fields.get("parent"), *place, *loop)
        return Origin(id=id, job=self.id, method=method, task=task, split=split, round=self.round, seed=seed, **fields)

    def stored(self, origin: Origin) -> Episode | None:
        """The episode, if it is done. An unscored one is tried again."""
        episode = self.store.episode(origin.id)
        decision = self.store.review(origin.id)
        if episode is None or episode.verdict.outcome == "unscored" or (decision and decision.rejection == "unscored"):
            return None
        self.outcomes[episode.verdict.outcome] += 1
        return episode

    async def run(self, branch: Branch, briefing: Briefing) -> Episode:
        """Run a branch, review it if it may become an example, and store both."""
        episode = with_reference(await self.runner.run(branch, self.agent), briefing.reference_calls)
        decision = await review(episode, briefing.hidden, self.runner) if episode.split == "train" else None
        if decision and branch.least_score is not None:
            decision = _held_to(branch.least_score, episode, decision)
        self.record(episode, decision)
        return episode

    def lacks_loop_of(self, source: Episode) -> bool:
        """Our loop must not go on from an episode that the user's own made."""
        return bool(source.agent) and self.runner.loop is None

    def record(self, episode: Episode, decision: Review | None) -> None:
        self.store.add(episode, decision)
        self.outcomes[episode.verdict.outcome] += 1
        if episode.verdict.error:
            self._errors.append(episode.verdict.error)
        self._unanswered = self._unanswered + 1 if episode.verdict.stop_reason == "model_error" else 0
        if self._unanswered >= _OUTAGE_LENGTH:
            raise MulliganError(f"the model keeps failing ({self._errors[-1]}); run the same command later to resume")

    async def brief(self, origin: Origin) -> Briefing | None:
        """If the environment crashes, the episode is stored as unscored, and there is no briefing."""
        try:
            return await self.runner.brief(origin.task)
        except EnvError as error:
            self.record_unscored(origin, error)
            return None

    def record_unscored(self, origin: Origin, error: ModelError | EnvError) -> None:
        episode = self.runner.episode(origin, self.agent, unscored(error))
        self.record(episode, review_log(episode, hidden="") if origin.split == "train" else None)

    async def for_each(self, description: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]]) -> None:
        await for_each(description, items, work, self.concurrency)
        if self._errors:
            summary = f"{len(self._errors)} episodes could not be scored: {Counter(self._errors).most_common(1)[0][0]}"
            self._errors.clear()
            if not self.outcomes["passed"] + self.outcomes["failed"]:
                raise MulliganError(f"{summary}; mend that, then run the same command")
            log.warning("%s. The same command tries them again.", summary)


def _held_to(least_score: float, episode: Episode, decision: Review) -> Review:
    score = episode.verdict.score or 0.0
    if decision.rejection == "failed" and score >= least_score:
        return Review(rejection="partial", detail=f"it scored {score:g}, which is under the pass mark")
    if decision.rejection is None and score < least_score:
        return Review(rejection="score_too_low", detail=f"it scored {score:g}, and needed {least_score:g}")
    return decision


async def for_each(
    description: str, items: Sequence[Item], work: Callable[[Item], Awaitable[None]], concurrency: int
) -> None:
    """At a limit, work that is under way goes on until it ends or needs a model, and no more is started."""
    pending = iter(items)
    stops: list[LimitError] = []

    async def worker() -> None:
        for item in pending:
            try:
                await work(item)
            except LimitError as stop:
                stops.append(stop)
            if stops:
                return
            bar.update()

    with progress(description, len(items)) as bar:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(items))):
                    group.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    if stops:
        raise stops[-1]
