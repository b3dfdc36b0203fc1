"""What a repair method is given, and what it gives back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from mulligan.core.episode import Episode, Origin
from mulligan.core.skills import Diagnosis, Skill
from mulligan.core.tree import Path, turn_end
from mulligan.methods.job import Job
from mulligan.rollout.branching import Branch, Briefing
from mulligan.rollout.loop import Agent


@dataclass(frozen=True)
class Attempt:
    """One try at repairing one failure."""

    job: Job
    origin: Origin
    """The id, seed, parent and faults of the episode to come."""
    failure: Episode
    diagnosis: Diagnosis | None
    briefing: Briefing
    skill: Skill
    """One of those that match the failure. Tries take them in turn."""
    earlier: tuple[Episode, ...]
    """This method's earlier tries at this failure."""

    @property
    def number(self) -> int:
        return len(self.earlier)

    @property
    def agent(self) -> Agent:
        assert self.job.agent is not None
        return self.job.agent

    def before_wrong_turn(self) -> Path:
        """An undiagnosed failure branches from the start."""
        return self.failure.path[: self.diagnosis.message_index] if self.diagnosis else ()

    def after_wrong_turn(self) -> Path:
        path = self.failure.path
        return path[: turn_end(path, self.diagnosis.message_index)] if self.diagnosis else ()

    def was_planted(self) -> bool:
        """The policy did not make the mistake, so going back to before it repairs nothing."""
        failure, diagnosis = self.failure, self.diagnosis
        return failure.keeps_mistake and (diagnosis is None or diagnosis.message_index < failure.branch)

    def branch(self, history: Path = (), *, guidance: str = "", **fields: object) -> Branch:
        """A branch from the end of `history`. `fields` go to its origin."""
        keeps_mistake = len(history) > len(self.before_wrong_turn())
        update = {"guidance": guidance, "keeps_mistake": keeps_mistake, **fields}
        return Branch(self.origin.model_copy(update=update), history, guidance=guidance)


Method = Callable[[Attempt], Awaitable[Branch | str]]
"""Gives the branch to run, or the reason why there is none, which ends the method's tries at the failure."""


@runtime_checkable
class Learner(Protocol):
    """A method that also wants to hear of its tries that the review accepted."""

    def learn(self, example: Episode) -> None:
        """It hears of each again when the job resumes."""
