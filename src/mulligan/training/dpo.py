"""Direct preference optimisation. Both sides of a pair lie in one tree, so their context is computed once."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mulligan.core.files import write_whole
from mulligan.core.tokens import TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.training import ranks
from mulligan.training.allocator import keeping_freed_memory
from mulligan.training.batching import Source
from mulligan.training.learner import Learner
from mulligan.training.loop import EpochLoop, Outputs, Step, TrainResult
from mulligan.training.packing import PackedTree
from mulligan.training.passes import bundle_logprobs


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


def train_dpo(
    model_name: str,
    pairs: Sequence[TokenPair],
    settings: TrainSettings,
    outputs: Outputs,
    sources: Sequence[Source] = (),
) -> TrainResult:
    """Like `train_sft`. The reference is the model as it starts, so no second model is held."""
    sides = [(len(pair.chosen), pair.weight) for pair in pairs]
    loop = EpochLoop(model_name, [pair.rows for pair in pairs], settings.slowed(), sources, "dpo", settings.beta, sides)
    reference = _reference_margins(loop, pairs, settings.epochs, outputs.state_dir / f"reference-{loop.job}.json")

    def backward(number: int) -> Step:
        batch = loop.batches[number]
        return dpo_backward(loop.learner, [pairs[index] for index in batch], reference[batch], settings.beta)

    return loop.run(backward, outputs)


def dpo_backward(learner: Learner, pairs: Sequence[TokenPair], reference: Tensor, beta: float) -> Step:
    """Add the gradient of the mean sigmoid loss. `reference` has each pair's margin under the reference model."""
    shares = torch.tensor([pair.weight / len(pairs) for pair in pairs], device=reference.device)
    step_loss, step_trees = 0.0, []
    for indices, margins, trees in _margins_by_pass(learner, pairs):
        loss = -torch.nn.functional.logsigmoid(beta * (margins - reference[indices])) @ shares[indices]
        torch.autograd.backward(loss)
        step_loss += loss.item()
        step_trees += trees
    return Step(step_loss, [row for pair in pairs for row in pair.rows], step_trees)


def fixed_margins(learner: Learner, pairs: Sequence[TokenPair]) -> Tensor:
    """Under the present weights, without gradients. Every rank gets them all."""
    found: dict[int, float] = {}
    with torch.no_grad():
        for indices, margins, _ in _margins_by_pass(learner, pairs):
            found |= zip(indices, margins.tolist(), strict=True)
    found = {index: margin for share in ranks.gathered(found) for index, margin in share.items()}
    return torch.tensor([found[index] for index in range(len(pairs))], device=learner.model.device)


def _margins_by_pass(
    learner: Learner, pairs: Sequence[TokenPair]
) -> Iterator[tuple[list[int], Tensor, list[PackedTree]]]:
    """A margin is the chosen side's log-probability less the rejected side's."""
    bundles = [pair.rows for pair in pairs]
    for by_pair, trees in bundle_logprobs(learner.model, bundles, learner.make_room(bundles)):
        margins = []
        for index, rows in by_pair.items():
            chosen = len(pairs[index].chosen)
            margins.append(torch.cat(rows[:chosen]).sum() - torch.cat(rows[chosen:]).sum())
        yield list(by_pair), torch.stack(margins), trees


def _reference_margins(loop: EpochLoop, pairs: Sequence[TokenPair], epochs: int, file: Path) -> Tensor:
    """Computed in the batches of the first epoch, which share the most, and kept in `file` for a resumed run."""
    if kept := ranks.from_main(lambda: _read_margins(file)):
        return torch.tensor(kept, device=loop.model.device)
    reference = torch.zeros(len(pairs), device=loop.model.device)
    with keeping_freed_memory(), ranks.main_progress("Reference", len(pairs), unit="pair") as bar:
        for batch in loop.batches[: len(loop.batches) // epochs]:
            reference[batch] = fixed_margins(loop.learner, [pairs[index] for index in batch])
            bar.update(len(batch))
    if ranks.index() == 0:
        with write_whole(file) as stream:
            json.dump(reference.tolist(), stream)
    return reference


def _read_margins(file: Path) -> list[float]:
    try:
        return list(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):
        return []
