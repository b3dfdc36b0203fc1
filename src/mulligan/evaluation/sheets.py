"""One agent's evaluation episodes, before they are added up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from mulligan.core.environment import Step
from mulligan.core.episode import Episode, Outcome
from mulligan.core.tasks import Task

Suite = Literal["clean", "faulted", "recovery", "held_out_faults", "midway", "doubt", "wrong_advice"]
SUITES: tuple[Suite, ...] = get_args(Suite)
MAIN_SUITES = SUITES[:4]
"""The others are probes."""


class Key(NamedTuple):
    """Two agents' episodes with one key start alike, and are a pair."""

    suite: Suite
    task: str
    sample: int


@dataclass(frozen=True)
class Entry:
    task: Task
    episode: Episode | None
    """None where an outage or a crash has kept the erroneous history from being made."""

    @property
    def outcome(self) -> Outcome:
        return self.episode.verdict.outcome if self.episode else "unscored"

    @property
    def scored(self) -> Episode | None:
        return None if self.outcome == "unscored" else self.episode

    @property
    def kind(self) -> str:
        """Of the fault, the mistake or the probe."""
        return self.episode.variant if self.episode else ""

    @property
    def group(self) -> str:
        return self.task.group or self.task.fingerprint


@dataclass(frozen=True)
class Sheet:
    job: str
    suites: Sequence[Suite]
    samples: int
    entries: dict[Key, Entry]
    references: dict[str, Sequence[Step]] = field(default_factory=dict)
    """For the tasks on which the agent repeated itself, since a right solution may do so too."""

    def of(self, *suites: Suite) -> dict[Key, Entry]:
        return {key: entry for key, entry in self.entries.items() if key.suite in suites}
