"""Tree attention for a GPU: one FlexAttention kernel for the whole tree, which skips the blocks that no path joins."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from transformers import AttentionInterface

from mulligan.training.packing import Branch

BLOCK_ATTENTION = "mulligan_tree_blocks"
BLOCK = 128
MIN_BLOCKS = 2  # the compiler treats a size of 1 as a case of its own


class BlockLayout:
    """A tree's shape on the device. Trees and windows differ only in tensors, so one compiled kernel serves all."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self._branches, self._device = branches, device
        self._masks: dict[int | None, BlockMask] = {}
        tokens = sum(branch.length for branch in branches)
        self.size = BLOCK * max(MIN_BLOCKS, tokens // BLOCK + 1)
        """With padding, whose tokens see only themselves. There is always some, so that strides never differ."""

    def mask(self, window: int | None) -> BlockMask:
        if window not in self._masks:
            subtree_end, oldest = np.arange(1, self.size + 1), np.arange(self.size)
            for branch in self._branches:
                path = branch.path
                subtree_end[path] = path[-1] + 1
                depths = np.arange(len(path) - branch.length, len(path))
                oldest[path[depths]] = path[np.maximum(0, depths + 1 - (window or len(path)))]
            bounds = (torch.tensor(bound, dtype=torch.int32, device=self._device) for bound in (subtree_end, oldest))
            self._masks[window] = _block_mask(*bounds)
        return self._masks[window]


def _block_mask(subtree_end: Tensor, oldest: Tensor) -> BlockMask:
    """`oldest` is each query's first ancestor in the window. Blocks are judged by their extremes, not pair by pair."""

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (oldest[query] <= key) & (key <= query) & (query < subtree_end[key])

    first_key = torch.arange(0, len(oldest), BLOCK, device=oldest.device)
    first_query = first_key[:, None]
    last_key, last_query = first_key + BLOCK - 1, first_query + BLOCK - 1
    least_end, greatest_end = subtree_end.view(-1, BLOCK).aminmax(dim=1)
    least_oldest, greatest_oldest = oldest.view(-1, BLOCK).aminmax(dim=1, keepdim=True)
    some = (least_oldest <= last_key) & (first_key <= last_query) & (first_query < greatest_end)
    every = (greatest_oldest <= first_key) & (last_key <= first_query) & (last_query < least_end)
    return BlockMask.from_kv_blocks(*_listed(some & ~every), *_listed(every), BLOCK_SIZE=BLOCK, mask_mod=sees)


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """For each block of queries: how many blocks of keys it has, and a list that starts with them."""
    chosen = blocks[None, None].int()
    return chosen.sum(-1).int(), chosen.argsort(dim=-1, descending=True, stable=True).int()


@cache
def kernel() -> Callable[..., Any]:
    """The second size of tree compiles it for any size. Uncompiled, it would hold every score, so that is an error."""
    return torch.compile(flex_attention, fullgraph=True)


def block_attention(
    module: torch.nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_layout: BlockLayout,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Like `tree_attention`."""
    tokens = query.shape[2]
    padding = (0, 0, 0, tree_layout.size - tokens)
    padded = (torch.nn.functional.pad(states, padding) for states in (query * scaling, key, value))
    output = kernel()(*padded, block_mask=tree_layout.mask(sliding_window), scale=1.0, enable_gqa=True)
    return output[:, :, :tokens].transpose(1, 2).contiguous(), None


AttentionInterface.register(BLOCK_ATTENTION, block_attention)
