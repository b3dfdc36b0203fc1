"""The log-probability of each label in a packed tree. Every loss is built on this."""

import inspect
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from mulligan.training.architectures import head_logits
from mulligan.training.attention import TREE_ATTENTION, TreeLayout
from mulligan.training.block_attention import BLOCK_ATTENTION, BlockLayout
from mulligan.training.packing import PackedTree
from mulligan.training.sharding import as_forward

LOGITS_PER_CHUNK = 2**25
LOGITS_PER_GPU_CHUNK = 2**28  # each chunk reads the whole head, which would take longer than a small one's products
LAYOUTS: dict[str | None, type[TreeLayout | BlockLayout]] = {TREE_ATTENTION: TreeLayout, BLOCK_ATTENTION: BlockLayout}


def label_logprobs(model: PreTrainedModel, tree: PackedTree, temperature: float = 1.0) -> Tensor:
    """One differentiable fp32 value for each label of the tree."""
    compute = _tree_logprobs if reads_trees(model) else _chain_logprobs
    return as_forward(model, partial(compute, model, tree, temperature))


def reads_trees(model: PreTrainedModel) -> bool:
    return model.config._attn_implementation in LAYOUTS


def _tree_logprobs(model: PreTrainedModel, tree: PackedTree, temperature: float) -> Tensor:
    ids, depths, sources, labels = (
        torch.as_tensor(values, device=model.device)
        for values in (tree.ids, tree.depths, tree.label_sources, tree.label_ids)
    )
    layout = LAYOUTS[model.config._attn_implementation](tree.branches, model.device)
    output = model.base_model(input_ids=ids[None], position_ids=depths[None], use_cache=False, tree_layout=layout)
    hidden = output.last_hidden_state[0].index_select(0, sources)

    def score(hidden: Tensor, labels: Tensor) -> Tensor:
        return _pick(head_logits(model, hidden), labels, temperature)

    # Each chunk's logits are dropped and computed again, except the last one's, which the backward pass needs first.
    size = max(1, (LOGITS_PER_CHUNK if hidden.is_cpu else LOGITS_PER_GPU_CHUNK) // model.config.vocab_size)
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
        logits = model.forward(input_ids=ids[None], use_cache=False, logits_to_keep=sources).logits[0]
    else:
        logits = model.forward(input_ids=ids[None], use_cache=False).logits[0, sources]
    return _pick(logits, labels, temperature)


def _pick(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    scores = logits.float() if temperature == 1 else logits.float() / temperature
    return -torch.nn.functional.cross_entropy(scores, labels, reduction="none")
