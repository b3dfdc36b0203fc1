"""The loop that every objective shares: updates, resuming, logging and saving."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from mulligan.core.record import Record, derive_seed, digest
from mulligan.core.tokens import Row, TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.models.lineage import local_identity
from mulligan.training import ranks
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.batching import Source, plan_batches
from mulligan.training.learner import Learner
from mulligan.training.optimizer import diverged
from mulligan.training.packing import PackedTree
from mulligan.training.resume import ResumeFile
from mulligan.training.validation import check_examples, check_fit

Metrics = Mapping[str, float]


class TrainResult(Record):
    """Totals over every epoch, and over every sitting of a resumed run."""

    steps: int = 0
    losses: tuple[float, ...] = ()
    """For each step, its loss before the update."""
    metrics: tuple[dict[str, float], ...] = ()
    """For each step, whatever else its objective measures."""
    trained_tokens: int = 0
    """Tokens with a weight, counted in each row that trains them."""
    flat_tokens: int = 0
    """Tokens in the rows, with nothing shared."""
    packed_tokens: int = 0
    """Tokens that the model read: a shared prefix counts once a pass."""
    seconds: float = 0.0
    """Spent in steps, without loading and saving."""


@dataclass(frozen=True)
class Step:
    """A step's rows, and this rank's part of its loss and of what the model read for it."""

    loss: float
    rows: Sequence[Row]
    trees: Sequence[PackedTree]
    metrics: Metrics = field(default_factory=dict)


def _ignore(result: TrainResult) -> None:
    """Unlike a lambda, this can be sent to another rank."""


@dataclass(frozen=True)
class Outputs:
    checkpoint: Path
    state_dir: Path
    """Holds what lets a killed run go on."""
    on_step: Callable[[TrainResult], None] = _ignore


class Loop:
    """Until `running`, the model has its starting weights, even if a saved state is waiting."""

    def __init__(self, model_name: str, settings: TrainSettings, steps: int, updates: int, *identity: object) -> None:
        """Each step makes `updates` updates. `identity` is whatever else decides the objective's result."""
        self.job = digest(local_identity(model_name), settings.identity(), *identity)
        self.learner = Learner(model_name, settings, total_steps=steps * updates)
        self.model = self.learner.model
        self.result = TrainResult()
        self._seed, self._steps, self._updates = settings.seed, steps, updates
        self._between_steps = True
        self._step_started = 0.0

    @contextmanager
    def running(self, outputs: Outputs) -> Iterator[Iterator[int]]:
        """Gives the index of each step that is left, for the caller to take with `step`, and then saves the model."""
        resume = ResumeFile(outputs.state_dir, self.job, self.learner.optimizer)
        self.result = TrainResult.model_validate_json(resume.restore() or "{}")
        saved = self.result.steps

        def remaining() -> Iterator[int]:
            for index in range(self.result.steps, self._steps):
                self._step_started = time.perf_counter()
                yield index
                limit_heap()
                outputs.on_step(self.result)
                bar.set_postfix(loss=f"{self.result.losses[-1]:.3f}", refresh=False)
                bar.update()
                if resume.is_due():
                    resume.save(self.result.model_dump_json())

        with (
            keeping_freed_memory() as limit_heap,
            ranks.main_progress("Training", self._steps, unit="step", done=saved) as bar,
        ):
            try:
                yield remaining()
            except BaseException:
                # In mid-step a weight may be half updated. Several ranks cannot count on each other after an error.
                if self._between_steps and self.result.steps > saved and ranks.count() == 1:
                    resume.save(self.result.model_dump_json())
                raise
        self.learner.save(outputs.checkpoint)

    def step(self, backward: Callable[[], Step]) -> None:
        """`backward` adds a gradient, and is called once for each update."""
        passes = []
        for update in range(self._updates):
            number = self.result.steps * self._updates + update + 1
            torch.manual_seed(derive_seed(self._seed, "step", number))  # some routers add noise
            step = backward()
            passes.append(replace(step, loss=sum(ranks.gathered(step.loss))))
            if not math.isfinite(passes[-1].loss):
                raise diverged("loss", number)
            self._between_steps = False
            self.learner.optimizer.step(number)
        self.result = _with_step(self.result, passes, time.perf_counter() - self._step_started)
        self._between_steps = True


class EpochLoop(Loop):
    """Passes over examples that are known from the start."""

    def __init__(
        self,
        model_name: str,
        examples: Sequence[TokenExample],
        settings: TrainSettings,
        sources: Sequence[Source],
        *identity: object,
    ) -> None:
        check_examples(examples)
        self.batches = plan_batches(
            examples, batch_size=settings.batch_size, epochs=settings.epochs, seed=settings.seed, sources=sources
        )
        super().__init__(model_name, settings, len(self.batches), 1, [digest(e) for e in examples], *identity)
        check_fit(examples, self.model.config)

    def run(self, backward: Callable[[int], Step], outputs: Outputs) -> TrainResult:
        """`backward(n)` adds the gradient of `batches[n]`."""
        with self.running(outputs) as steps:
            for index in steps:
                self.step(partial(backward, index))
        return self.result


def _with_step(result: TrainResult, passes: Sequence[Step], seconds: float) -> TrainResult:
    rows = [row for step in passes for row in step.rows]
    metrics = {name: fmean(step.metrics[name] for step in passes) for name in passes[0].metrics}
    packed_tokens = sum(len(tree.ids) for step in passes for tree in step.trees)
    return TrainResult(
        steps=result.steps + 1,
        losses=(*result.losses, passes[0].loss),
        metrics=(*result.metrics, metrics) if metrics else (),
        trained_tokens=result.trained_tokens + sum(weight > 0 for row in rows for weight in row.weights),
        flat_tokens=result.flat_tokens + sum(len(row.ids) for row in rows),
        packed_tokens=result.packed_tokens + sum(ranks.gathered(packed_tokens)),
        seconds=result.seconds + seconds,
    )
