"""One request, from its prompt to its last sampled token."""

import random
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

from mulligan.core.model import Sampling, TokenTrace


@dataclass(eq=False)
class Job:
    prompt_ids: tuple[int, ...]
    sampling: Sampling
    seed: int
    stop_ids: frozenset[int]
    max_length: int
    """Of the prompt and the sampled tokens together."""
    cancelled: bool = False
    outcome: Future[TokenTrace] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.ids = list(self.prompt_ids)
        self.logprobs: list[float] = []
        self.random = random.Random(self.seed)

    def append(self, token: int, logprob: float) -> None:
        self.ids.append(token)
        self.logprobs.append(logprob)

    @property
    def finished(self) -> bool:
        return bool(self.logprobs) and (self.ids[-1] in self.stop_ids or len(self.ids) >= self.max_length)

    def trace(self, weights_version: int) -> TokenTrace:
        sampled_ids = tuple(self.ids[len(self.prompt_ids) :])
        return TokenTrace(self.prompt_ids, sampled_ids, tuple(self.logprobs), weights_version)


class Runner(Protocol):
    """Runs the model, and owns whatever it caches."""

    def advance(self, jobs: Sequence[Job]) -> tuple[list[Job], Tensor]:
        """One forward pass for `jobs`, oldest first. Gives those now ready to sample, and a row of logits for each."""
        ...

    def release(self, job: Job) -> None: ...
