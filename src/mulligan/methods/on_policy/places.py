"""Which start each group takes. It depends on the group's place alone, so a resumed run takes the same ones."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mulligan.core.policy_settings import PolicySettings

Item = TypeVar("Item")
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Place:
    number: int
    """Counts the groups of all steps, but not their replacements."""
    wave: int
    """How many groups this one replaces."""

    @property
    def draw(self) -> float:
        """From 0 to 1, and spread so evenly that every step has nearly the shares that were asked for."""
        return (self.number + 1) * _GOLDEN_RATIO % 1

    def pick(self, pool: Sequence[Item]) -> Item:
        """Each wave walks through the pool from a start of its own."""
        return pool[(self.number + int(self.wave * _GOLDEN_RATIO * len(pool))) % len(pool)]


def all_places(settings: PolicySettings, batch_size: int) -> Iterator[Place]:
    """Every place that a run can come to."""
    numbers = range(settings.steps * batch_size)
    return (Place(number, wave) for number in numbers for wave in range(1 + settings.resample))


def shuffled(pool: Sequence[Item], seed: int) -> list[Item]:
    return random.Random(seed).sample(pool, len(pool))
