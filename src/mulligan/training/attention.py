"""Attention over a packed tree: each token sees its ancestors and itself."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from mulligan.training.packing import Branch

TREE_ATTENTION = "mulligan_tree"
# On a CPU, two plain products are about three times as fast as the fused kernel in bf16. They keep every attention
# weight for the backward pass, so on longer paths they are computed again there, which still beats the kernel.
MAX_UNFUSED_PATH = 2048
# A mask saves no work, so a long branch attends in spans, each to just the keys that it can see.
QUERIES_PER_SPAN = 768


class Span(NamedTuple):
    """Some of a branch's tokens, the part of its path that they look at, and what each of them may see there."""

    queries: slice
    keys: slice
    mask: Tensor


class TreeLayout:
    """A tree's shape on the device, shared by every layer of one pass."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self.branch_lengths = [branch.length for branch in branches]
        self.path_lengths = [len(branch.path) for branch in branches]
        self.paths = torch.as_tensor(np.concatenate([branch.path for branch in branches]), device=device)
        self._spans: dict[int | None, list[list[Span]]] = {}

    def spans(self, window: int | None, dtype: torch.dtype) -> list[list[Span]]:
        """Those of each branch."""
        if window not in self._spans:
            shapes = zip(self.branch_lengths, self.path_lengths, strict=True)
            self._spans[window] = [list(self._split(length, path, window or path, dtype)) for length, path in shapes]
        return self._spans[window]

    def _split(self, length: int, path: int, window: int, dtype: torch.dtype) -> Iterator[Span]:
        for start in range(0, length, QUERIES_PER_SPAN):
            queries, depth = min(QUERIES_PER_SPAN, length - start), path - length + start
            ancestors = min(depth, window - 1)
            seen = torch.ones(queries, ancestors + queries, dtype=torch.bool, device=self.paths.device)
            seen = seen.tril(ancestors).triu(ancestors - window + 1)
            # Additive, since a boolean mask would be converted, and the copy kept, in every layer.
            mask = torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)
            yield Span(slice(start, start + queries), slice(depth - ancestors, depth + queries), mask)


def tree_attention(
    module: torch.nn.Module | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_layout: TreeLayout,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Each branch attends to its own path, so the cost is not the square of the tree's size.

    Takes [1, heads, tokens, dim] and gives [1, tokens, heads, dim], as transformers expects.
    """

    def along_paths(states: Tensor) -> Sequence[Tensor]:
        # One gather for all the paths: with one each, each would fill a gradient the size of the tree.
        gathered = states.squeeze(0).index_select(1, tree_layout.paths)
        return gathered.split_with_sizes(tree_layout.path_lengths, dim=1)

    by_branch = query.squeeze(0).split(tree_layout.branch_lengths, dim=1), along_paths(key), along_paths(value)
    outputs = []
    for queries, keys, values, spans in zip(*by_branch, tree_layout.spans(sliding_window, query.dtype), strict=True):
        attend = _fastest(query, path_length=keys.shape[1])
        for span in spans:
            states = _part(queries, span.queries), _part(keys, span.keys), _part(values, span.keys)
            outputs.append(attend(*states, span.mask, scaling).transpose(0, 1))
    return torch.cat(outputs)[None], None


def _fastest(query: Tensor, path_length: int) -> Callable[..., Tensor]:
    if query.is_cpu and path_length <= MAX_UNFUSED_PATH:
        return _attend_unfused
    if query.is_cpu and query.dtype == torch.bfloat16:
        return partial(checkpoint, _attend_unfused, use_reentrant=False, preserve_rng_state=False)
    return _attend_fused


def _part(states: Tensor, tokens: slice) -> Tensor:
    """Even a slice of everything would copy the gradient."""
    return states if tokens == slice(0, states.shape[1]) else states[:, tokens]


def _attend_unfused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Query heads that share a key head are stacked into one product. All are [heads, tokens, dim]."""
    heads, length, dim = query.shape
    scores = (query * scale).reshape(len(key), -1, dim) @ key.mT
    weights = (scores.view(heads, length, -1) + mask).softmax(dim=-1)
    return (weights.view_as(scores) @ value).view(heads, length, -1)


def _attend_fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The heads that share a key head are a batch, since GPU kernels do not all take a mask with grouped heads."""
    query = query.unflatten(0, (len(key), -1))
    key, value = (states[:, None].expand(-1, query.shape[1], -1, -1) for states in (key, value))
    return scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale).flatten(0, 1)


AttentionInterface.register(TREE_ATTENTION, tree_attention)
