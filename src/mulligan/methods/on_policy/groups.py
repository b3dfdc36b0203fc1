"""Where groups of rollouts come from, for each of the two rewards."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from mulligan.core.contexts import context_at
from mulligan.core.episode import Episode, Review
from mulligan.core.errors import ModelError
from mulligan.core.model import Request, Sampling
from mulligan.core.policy_settings import PolicySettings
from mulligan.core.record import derive_seed
from mulligan.core.skills import Diagnosis, Skill
from mulligan.core.tasks import Task
from mulligan.core.tree import Path
from mulligan.data.stats import ROLLOUTS
from mulligan.methods.collecting import troubled
from mulligan.methods.job import Job
from mulligan.methods.on_policy.advice import advice_for
from mulligan.methods.on_policy.places import Place
from mulligan.methods.on_policy.recording import Recorder
from mulligan.methods.perturb.reward import turn_reward
from mulligan.methods.resft import is_over
from mulligan.rollout.branching import Branch
from mulligan.training import Rollout

log = logging.getLogger(__name__)


class Groups(Protocol):
    def task(self, place: Place) -> Task: ...

    async def sample(self, place: Place, member: int, policy: Recorder) -> Rollout | str:
        """One rollout of a group, or why it is unscored."""
        ...


@dataclass
class VerifierGroups:
    """Whole episodes, which are stored in the run. A group's members differ only in their sampling seeds."""

    job: Job
    settings: PolicySettings
    tasks: Sequence[Task]
    failures: Sequence[tuple[Episode, Diagnosis | None]]
    skills: Sequence[Skill]
    _warned: bool = False

    def task(self, place: Place) -> Task:
        return place.pick(self.failures)[0].task if self._from_failure(place) else place.pick(self.tasks)

    async def sample(self, place: Place, member: int, policy: Recorder) -> Rollout | str:
        job, settings = self.job, self.settings
        assert job.agent is not None
        group = job.origin(ROLLOUTS, self.task(place), "train", place.number, place.wave)
        own = job.origin(ROLLOUTS, group.task, "train", place.number, place.wave, member)
        diagnosis = None
        if self._from_failure(place):
            failure, diagnosis = place.pick(self.failures)
            history = _history_of(failure, diagnosis)
            start = Branch(group.model_copy(update={"parent": failure.id, "faults": failure.faults}), history)
        elif briefing := await job.brief(own):
            start = troubled(group, briefing, place.draw, faults=settings.faults, mistakes=settings.mistakes)
            self._warn_if_untroubled(place, start)
        else:
            return "the environment crashed as it started"
        branch = replace(start, origin=start.origin.model_copy(update={"id": own.id, "seed": own.seed}))
        episode = await job.runner.run(branch, replace(job.agent, model=policy))
        reward = episode.verdict.score
        job.record(episode, Review(rejection="unscored" if reward is None else "on_policy_rollout"))
        if reward is None:
            return episode.verdict.error
        always = settings.distill_on == "all"
        advice = advice_for(episode, self.skills, diagnosis, always=always) if settings.distill else None
        return policy.rollout(reward, advice)

    def _from_failure(self, place: Place) -> bool:
        return place.draw > 1 - self.settings.from_failures

    def _warn_if_untroubled(self, place: Place, start: Branch) -> None:
        wanted = place.draw < self.settings.faults + self.settings.mistakes
        if wanted and not (start.origin.faults or start.context or self._warned):
            lack = "no fault to meet" if place.draw < self.settings.faults else "no reference() with calls to spoil"
            log.warning("Task %s has %s, so groups on such tasks start clean.", start.origin.task.id, lack)
            self._warned = True


@dataclass(frozen=True)
class ReflectionGroups:
    """One turn after a perturbation, held against the verified one. Nothing is executed, so nothing is stored."""

    perturbed: Sequence[Episode]
    sampling: Sampling
    seed: int

    def task(self, place: Place) -> Task:
        return place.pick(self.perturbed).task

    async def sample(self, place: Place, member: int, policy: Recorder) -> Rollout | str:
        episode = place.pick(self.perturbed)
        context = context_at(episode.path, episode.branch)
        seed = derive_seed(self.seed, ROLLOUTS, place.number, place.wave, member)
        try:
            completion = await policy.complete(Request(context.messages, context.tools, self.sampling, seed))
        except ModelError as error:
            return str(error)
        gold = episode.path[episode.branch].message
        return policy.rollout(turn_reward(completion.message, gold, cut=completion.finish == "length"))


def _history_of(failure: Episode, diagnosis: Diagnosis | None) -> Path:
    """With the wrong turn, its damage and the user's reply, unless the episode cannot go on from there."""
    if diagnosis is None:
        return failure.path[: failure.branch]
    path, wrong = failure.path, diagnosis.message_index
    later_turns = (index for index in range(wrong + 1, len(path)) if path[index].kind in ("action", "interrupted"))
    after = path[: next(later_turns, len(path))]
    return path[:wrong] if is_over(failure, after) else after
