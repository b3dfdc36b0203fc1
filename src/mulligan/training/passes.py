"""A step's forward passes: which rows this rank takes, how they are packed, and how the ranks keep in step."""

import sys
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.core.tokens import Row
from mulligan.training import ranks
from mulligan.training.logprobs import label_logprobs, reads_trees
from mulligan.training.packing import PackedTree, pack, plan_passes, plan_shares
from mulligan.training.sharding import begin_pass

(IDLE,) = pack([Row((0, 0), (0.0, 1.0))])


def pack_for(model: PreTrainedModel, rows: Sequence[Row], tokens_per_pass: int | None) -> list[PackedTree]:
    """The passes that `label_logprobs` can run on this model: trees, or chains where it cannot share a prefix."""
    return pack(rows, tokens_per_pass if reads_trees(model) else 1)


def own_share(model: PreTrainedModel, bundles: Sequence[Sequence[Row]]) -> Sequence[int]:
    """The indices of the bundles that this rank computes. There may be none."""
    if ranks.count() == 1:
        return range(len(bundles))
    return plan_shares(bundles, ranks.count(), sharing=reads_trees(model))[ranks.index()]


def bundle_logprobs(
    model: PreTrainedModel, bundles: Sequence[Sequence[Row]], tokens_per_pass: int | None, temperature: float = 1.0
) -> Iterator[tuple[dict[int, list[Tensor]], list[PackedTree]]]:
    """For a loss that is not a sum over rows, and needs all those of a bundle in one pass.

    Each of this rank's passes gives, by a bundle's index, the log-probabilities of each of its rows' trained tokens.
    """
    own = own_share(model, bundles)
    plan = plan_passes([bundles[index] for index in own], tokens_per_pass if reads_trees(model) else 1)
    plan = [[own[place] for place in places] for places in plan]
    passes = [pack_for(model, [row for index in indices for row in bundles[index]], sys.maxsize) for indices in plan]
    for values, indices, trees in zip(run_passes(model, passes, temperature), plan, passes, strict=True):
        by_row: dict[int, Tensor] = {}
        for logprobs, tree in zip(values, trees, strict=True):
            by_row |= {row: logprobs[labels] for row, labels in tree.row_labels.items()}
        in_order = (by_row[row] for row in sorted(by_row))
        yield {index: [next(in_order) for _ in bundles[index]] for index in indices}, trees


def run_passes(
    model: PreTrainedModel, passes: Sequence[Sequence[PackedTree]], temperature: float = 1.0
) -> Iterator[list[Tensor]]:
    """For each pass, its trees' `label_logprobs`. The caller runs one backward pass on each, and reads to the end.

    Ranks exchange weights and gradients in every layer, so one with fewer trees fills up with idle ones of no weight.
    """
    sizes = list(map(max, zip_longest(*ranks.gathered([len(trees) for trees in passes]), fillvalue=0)))
    for number, size in enumerate(sizes):
        begin_pass(model, last=number == len(sizes) - 1)
        trees = passes[number] if number < len(passes) else ()
        values = [label_logprobs(model, tree, temperature) for tree in trees]
        if size > len(trees):
            zero = 0 * torch.cat([label_logprobs(model, IDLE) for _ in range(size - len(trees))]).sum()
            values = [logprobs + zero for logprobs in values]
            if not trees and zero.requires_grad:
                torch.autograd.backward(zero)
        if trees:
            yield values
