"""The log-probability of each label in a packed tree. Every loss is built on this."""

import inspect
import sys
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from mulligan.core.tokens import Row
from mulligan.training.architectures import head_logits
from mulligan.training.attention import TREE_ATTENTION, TreeLayout
from mulligan.training.packing import PackedTree, pack, plan_passes

LOGITS_PER_CHUNK = 2**25


def pack_for(model: PreTrainedModel, rows: Sequence[Row], tokens_per_pass: int | None) -> list[PackedTree]:
    """The passes that `label_logprobs` can run on this model: trees, or chains where it cannot share a prefix."""
    return pack(rows, tokens_per_pass if _reads_trees(model) else 1)


def bundle_logprobs(
    model: PreTrainedModel, bundles: Sequence[Sequence[Row]], tokens_per_pass: int | None, temperature: float = 1.0
) -> Iterator[tuple[dict[int, list[Tensor]], list[PackedTree]]]:
    """For a loss that is not a sum over rows, and needs all those of a bundle in one pass.

    Each pass gives, by a bundle's index, the log-probabilities of the trained tokens of each of its rows.
    """
    for indices in plan_passes(bundles, tokens_per_pass if _reads_trees(model) else 1):
        trees = pack_for(model, [row for index in indices for row in bundles[index]], sys.maxsize)
        by_row: dict[int, Tensor] = {}
        for tree in trees:
            logprobs = label_logprobs(model, tree, temperature)
            by_row |= {row: logprobs[labels] for row, labels in tree.row_labels.items()}
        in_order = (by_row[row] for row in sorted(by_row))
        yield {index: [next(in_order) for _ in bundles[index]] for index in indices}, trees


def label_logprobs(model: PreTrainedModel, tree: PackedTree, temperature: float = 1.0) -> Tensor:
    """One differentiable fp32 value for each label of the tree."""
    if not _reads_trees(model):
        return _chain_logprobs(model, tree, temperature)

    ids, depths, sources, labels = (
        torch.as_tensor(values, device=model.device)
        for values in (tree.ids, tree.depths, tree.label_sources, tree.label_ids)
    )
    layout = TreeLayout(tree.branches, model.device)
    output = model.base_model(input_ids=ids[None], position_ids=depths[None], use_cache=False, tree_layout=layout)
    hidden = output.last_hidden_state[0].index_select(0, sources)

    def score(hidden: Tensor, labels: Tensor) -> Tensor:
        return _pick(head_logits(model, hidden), labels, temperature)

    # Each chunk's logits are dropped and computed again, except the last one's, which the backward pass needs first.
    size = max(1, LOGITS_PER_CHUNK // model.config.vocab_size)
    *chunks, last = reversed(list(zip(hidden.split(size), labels.split(size), strict=True)))
    scores = [*(checkpoint(score, *chunk, use_reentrant=False) for chunk in chunks), score(*last)]
    return torch.cat(scores[::-1])


def _chain_logprobs(model: PreTrainedModel, chain: PackedTree, temperature: float) -> Tensor:
    """Through the model's own forward pass, which is right for any architecture."""
    if not np.array_equal(chain.depths, np.arange(len(chain.ids))):
        raise ValueError("this model cannot read a tree with branches; pack its rows with pack_for")
    ids, sources, labels = (
        torch.as_tensor(values, device=model.device) for values in (chain.ids, chain.label_sources, chain.label_ids)
    )
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        logits = model(input_ids=ids[None], use_cache=False, logits_to_keep=sources).logits[0]
    else:
        logits = model(input_ids=ids[None], use_cache=False).logits[0, sources]
    return _pick(logits, labels, temperature)


def _pick(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    scores = logits.float() if temperature == 1 else logits.float() / temperature
    return -torch.nn.functional.cross_entropy(scores, labels, reduction="none")


def _reads_trees(model: PreTrainedModel) -> bool:
    return bool(model.config._attn_implementation == TREE_ATTENTION)
