"""The loop that every objective shares: batches, updates, resuming and saving."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from mulligan.core.progress import progress
from mulligan.core.record import Record, derive_seed, digest
from mulligan.core.tokens import Row, TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.batching import plan_batches
from mulligan.training.learner import Learner
from mulligan.training.optimizer import diverged
from mulligan.training.packing import PackedTree
from mulligan.training.resume import ResumeFile
from mulligan.training.validation import check_examples, check_fit


class TrainResult(Record):
    """Totals over every epoch, and over every sitting of a resumed run."""

    steps: int = 0
    losses: tuple[float, ...] = ()
    """For each step, its loss before the update."""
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
    """A step's loss, and what the model read for it."""

    loss: float
    rows: Sequence[Row]
    trees: Sequence[PackedTree]


class Loop:
    """Until `run`, the model has its starting weights, even if a saved state is waiting."""

    def __init__(
        self, model_name: str, examples: Sequence[TokenExample], settings: TrainSettings, *identity: object
    ) -> None:
        """`identity` is whatever else decides the objective's result."""
        check_examples(examples)
        self.batches = plan_batches(
            examples, batch_size=settings.batch_size, epochs=settings.epochs, seed=settings.seed
        )
        self.job = digest(model_name, settings.identity(), [digest(example) for example in examples], *identity)
        self._seed = settings.seed
        self._learner = Learner(model_name, settings, total_steps=len(self.batches))
        self.model = self._learner.model
        check_fit(examples, self.model.config)

    def run(self, backward: Callable[[int], Step], *, state_dir: Path, out: Path) -> TrainResult:
        """`backward(n)` adds the gradient of `batches[n]`. After a kill, this goes on from the state in `state_dir`."""
        optimizer = self._learner.optimizer
        resume = ResumeFile(state_dir, self.job, optimizer)
        result = TrainResult.model_validate_json(resume.restore() or "{}")
        with keeping_freed_memory(), progress("Training", len(self.batches), unit="step", done=result.steps) as bar:
            for number in range(result.steps + 1, len(self.batches) + 1):
                started = time.perf_counter()
                torch.manual_seed(derive_seed(self._seed, "step", number))  # some routers add noise
                try:
                    step = backward(number - 1)
                except KeyboardInterrupt:  # safe only here, where no weight is half updated
                    if result.steps:
                        resume.save(result.model_dump_json())
                    raise
                if not math.isfinite(step.loss):
                    raise diverged("loss", number)
                optimizer.step(number)

                result = _with_step(result, step, time.perf_counter() - started)
                bar.set_postfix(loss=f"{step.loss:.3f}", refresh=False)
                bar.update()
                if resume.is_due():
                    resume.save(result.model_dump_json())
        self._learner.save(out)
        return result


def _with_step(result: TrainResult, step: Step, seconds: float) -> TrainResult:
    return TrainResult(
        steps=result.steps + 1,
        losses=(*result.losses, step.loss),
        trained_tokens=result.trained_tokens + sum(weight > 0 for row in step.rows for weight in row.weights),
        flat_tokens=result.flat_tokens + sum(len(row.ids) for row in step.rows),
        packed_tokens=result.packed_tokens + sum(len(tree.ids) for tree in step.trees),
        seconds=result.seconds + seconds,
    )
