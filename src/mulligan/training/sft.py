"""Supervised fine-tuning: the loss, and the loop around it."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import PreTrainedModel

from mulligan.core.progress import progress
from mulligan.core.record import Record, derive_seed, digest
from mulligan.core.tokens import Row, TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.batching import plan_batches
from mulligan.training.learner import Learner
from mulligan.training.logprobs import label_logprobs, pack_for
from mulligan.training.optimizer import diverged
from mulligan.training.packing import PackedTree
from mulligan.training.resume import ResumeFile
from mulligan.training.validation import check_examples, check_fit


class TrainResult(Record):
    """Totals over every epoch, and over every sitting of a resumed run."""

    steps: int = 0
    losses: tuple[float, ...] = ()
    """For each step, the weighted mean loss of its tokens before the update."""
    trained_tokens: int = 0
    """Tokens with a weight, counted in each row that trains them."""
    flat_tokens: int = 0
    """Tokens in the rows, with nothing shared."""
    packed_tokens: int = 0
    """Tokens that the model read: a shared prefix counts once a pass."""
    seconds: float = 0.0
    """Spent in steps, without loading and saving."""


def train_sft(
    model_name: str, examples: Sequence[TokenExample], settings: TrainSettings, *, state_dir: Path, out: Path
) -> TrainResult:
    """Fine-tune a model and write it to `out`. After a kill, the same call goes on from the state in `state_dir`."""
    check_examples(examples)
    batches = plan_batches(examples, batch_size=settings.batch_size, epochs=settings.epochs, seed=settings.seed)
    learner = Learner(model_name, settings, total_steps=len(batches))
    check_fit(examples, learner.model.config)

    job = digest(model_name, settings.identity(), [digest(example) for example in examples])
    resume = ResumeFile(state_dir, job, learner.optimizer)
    result = TrainResult.model_validate_json(resume.restore() or "{}")
    with keeping_freed_memory(), progress("Training", len(batches), unit="step", done=result.steps) as bar:
        for batch in batches[result.steps :]:
            started = time.perf_counter()
            step = result.steps + 1
            rows = [row for index in batch for row in examples[index]]
            torch.manual_seed(derive_seed(settings.seed, "step", step))  # some routers add noise
            try:
                trees = pack_for(learner.model, rows, settings.tokens_per_pass)
                loss = sft_backward(learner.model, trees)
            except KeyboardInterrupt:  # safe only here, where no weight is half updated
                if result.steps:
                    resume.save(result.model_dump_json())
                raise
            if not math.isfinite(loss):
                raise diverged("loss", step)
            learner.optimizer.step(step)

            result = _with_step(result, loss, rows, trees, time.perf_counter() - started)
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            bar.update()
            if resume.is_due():
                resume.save(result.model_dump_json())
    learner.save(out)
    return result


def sft_backward(model: PreTrainedModel, trees: Sequence[PackedTree]) -> float:
    """Add the gradient of the weighted mean loss over all the trees, one pass each, and give that loss."""
    total_weight = sum(tree.label_weights.sum() for tree in trees)
    step_loss = 0.0
    for tree in trees:
        shares = torch.as_tensor(tree.label_weights / total_weight, dtype=torch.float32, device=model.device)
        loss = -(label_logprobs(model, tree) * shares).sum()
        loss.backward()
        step_loss += loss.item()
    return step_loss


def _with_step(
    result: TrainResult, loss: float, rows: Sequence[Row], trees: Sequence[PackedTree], seconds: float
) -> TrainResult:
    return TrainResult(
        steps=result.steps + 1,
        losses=(*result.losses, loss),
        trained_tokens=result.trained_tokens + sum(weight > 0 for row in rows for weight in row.weights),
        flat_tokens=result.flat_tokens + sum(len(row.ids) for row in rows),
        packed_tokens=result.packed_tokens + sum(len(tree.ids) for tree in trees),
        seconds=result.seconds + seconds,
    )
