"""Direct preference optimisation. Both sides of a pair lie in one tree, so their context is computed once."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.core.files import write_whole
from mulligan.core.progress import progress
from mulligan.core.tokens import TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.logprobs import bundle_logprobs
from mulligan.training.loop import EpochLoop, Outputs, Step, TrainResult
from mulligan.training.packing import PackedTree


@dataclass(frozen=True)
class TokenPair:
    """A side's log-probability is the sum over its tokens that have a weight."""

    chosen: TokenExample
    rejected: TokenExample
    weight: float = 1.0
    """Scales the pair's loss."""

    @property
    def rows(self) -> TokenExample:
        return self.chosen + self.rejected


def train_dpo(model_name: str, pairs: Sequence[TokenPair], settings: TrainSettings, outputs: Outputs) -> TrainResult:
    """Like `train_sft`. The reference is the model as it starts, so no second model is held."""
    sides = [(len(pair.chosen), pair.weight) for pair in pairs]
    loop = EpochLoop(model_name, [pair.rows for pair in pairs], settings.slowed(), "dpo", settings.beta, sides)
    reference = _reference_margins(loop, pairs, settings, outputs.state_dir / f"reference-{loop.job}.json")

    def backward(number: int) -> Step:
        batch = loop.batches[number]
        return dpo_backward(loop.model, [pairs[index] for index in batch], reference[batch], settings)

    return loop.run(backward, outputs)


def dpo_backward(
    model: PreTrainedModel, pairs: Sequence[TokenPair], reference: Tensor, settings: TrainSettings
) -> Step:
    """Add the gradient of the mean sigmoid loss. `reference` has each pair's margin under the reference model."""
    shares = torch.tensor([pair.weight / len(pairs) for pair in pairs], device=model.device)
    step_loss, step_trees = 0.0, []
    for indices, margins, trees in _margins_by_pass(model, pairs, settings.tokens_per_pass):
        loss = -torch.nn.functional.logsigmoid(settings.beta * (margins - reference[indices])) @ shares[indices]
        torch.autograd.backward(loss)
        step_loss += loss.item()
        step_trees += trees
    return Step(step_loss, [row for pair in pairs for row in pair.rows], step_trees)


def _margins_by_pass(
    model: PreTrainedModel, pairs: Sequence[TokenPair], tokens_per_pass: int | None
) -> Iterator[tuple[list[int], Tensor, list[PackedTree]]]:
    """A margin is the chosen side's log-probability less the rejected side's."""
    for by_pair, trees in bundle_logprobs(model, [pair.rows for pair in pairs], tokens_per_pass):
        margins = []
        for index, rows in by_pair.items():
            chosen = len(pairs[index].chosen)
            margins.append(torch.cat(rows[:chosen]).sum() - torch.cat(rows[chosen:]).sum())
        yield list(by_pair), torch.stack(margins), trees


def _reference_margins(loop: EpochLoop, pairs: Sequence[TokenPair], settings: TrainSettings, file: Path) -> Tensor:
    """Computed in the batches of the first epoch, which share the most, and kept in `file` for a resumed run."""
    with suppress(FileNotFoundError, ValueError):
        return torch.tensor(json.loads(file.read_bytes()), device=loop.model.device)
    reference = torch.zeros(len(pairs), device=loop.model.device)
    with torch.no_grad(), keeping_freed_memory(), progress("Reference", len(pairs), unit="pair") as bar:
        for batch in loop.batches[: len(loop.batches) // settings.epochs]:
            together = [pairs[index] for index in batch]
            for indices, margins, _ in _margins_by_pass(loop.model, together, settings.tokens_per_pass):
                reference[[batch[index] for index in indices]] = margins
            bar.update(len(batch))
    with write_whole(file) as stream:
        json.dump(reference.tolist(), stream)
    return reference
