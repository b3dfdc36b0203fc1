"""An episode, seen as the agent's steps and their reward."""

from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.episode import Episode
from mulligan.core.messages import Message
from mulligan.core.record import digest
from mulligan.core.tree import Path


@dataclass(frozen=True)
class Trajectory:
    """A step is an assistant turn, with everything that came back before the next one."""

    episode: Episode
    bounds: Sequence[int]
    """Where each step starts in the path, and then where the path ends."""
    actions: tuple[str, ...]

    @classmethod
    def of(cls, episode: Episode) -> "Trajectory":
        path = episode.path
        starts = [
            index for index, event in enumerate(path) if event.message.role == "assistant" and event.author != "loop"
        ]
        return cls(episode, [*starts, len(path)], tuple(action_of(path[index].message) for index in starts))

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def reward(self) -> float:
        verdict = self.episode.verdict
        return float(self.episode.passed) if verdict.labelled or verdict.score is None else verdict.score

    def before(self, step: int) -> Path:
        return self.episode.path[: self.bounds[step]]

    def through(self, step: int) -> Path:
        return self.before(step + 1)

    def onward(self, step: int) -> Path:
        return self.episode.path[self.bounds[step] :]

    def shared_steps(self, other: "Trajectory") -> int:
        differing = (step for step, (a, b) in enumerate(zip(self.actions, other.actions, strict=False)) if a != b)
        return next(differing, min(len(self), len(other)))


def action_of(turn: Message) -> str:
    """What a turn does. The words around a call, and the order of its arguments, do not change that."""
    return digest([(call.name, call.arguments) for call in turn.tool_calls] or turn.content.strip())
