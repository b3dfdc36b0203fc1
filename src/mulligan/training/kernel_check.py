"""Block-sparse attention is compiled on the user's machine, so it must agree with the plain path before it is used."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from mulligan.core.errors import describe
from mulligan.core.tokens import Row
from mulligan.training import ranks
from mulligan.training.architectures import head_shape
from mulligan.training.attention import TREE_ATTENTION, TreeLayout, tree_attention
from mulligan.training.block_attention import BLOCK_ATTENTION, BlockLayout, block_attention
from mulligan.training.packing import pack

TOLERANCE = 0.03  # of a tensor's largest value
# The prompt's length, the window, and whether with gradients. After the first two, the kernel takes any size.
TRIALS = ((40, None, True), (300, None, True), (450, 200, True), (170, None, False))

logger = logging.getLogger(__name__)


def checked_attention(config: PreTrainedConfig, dtype: torch.dtype, device: torch.device) -> str:
    """The name of the attention to train with."""
    problem = ""
    try:
        if not all(_agrees(config, dtype, device, *trial) for trial in TRIALS):
            problem = "its results differ"
    except Exception as error:  # a compiler fails in many ways
        problem = describe(error)[:200]
    if problem := max(ranks.gathered(problem)):
        logger.warning("Block-sparse attention failed its check (%s), so attention goes branch by branch.", problem)
    return TREE_ATTENTION if problem else BLOCK_ATTENTION


def _agrees(
    config: PreTrainedConfig, dtype: torch.dtype, device: torch.device, prompt: int, window: int | None, gradients: bool
) -> bool:
    paths = [(0,) * prompt + (history,) * 90 + (ending,) * 35 for history in (1, 2) for ending in (3, 4)]
    (tree,) = pack([Row(ids, (0.0,) * (len(ids) - 1) + (1.0,)) for ids in (*paths, (5,) * 20)])
    heads, key_heads, dim = head_shape(config)
    generator = torch.Generator().manual_seed(0)
    *states, upstream = (
        torch.randn(1, len(tree.ids), count, dim, generator=generator).to(device, dtype)
        for count in (heads, key_heads, key_heads, heads)
    )

    def results(attend: Callable[..., Any], layout: object) -> list[Tensor]:
        inputs = [tensor.transpose(1, 2).requires_grad_(gradients) for tensor in states]
        with torch.set_grad_enabled(gradients):
            output, _ = attend(None, *inputs, None, tree_layout=layout, scaling=dim**-0.5, sliding_window=window)
        return [output, *(torch.autograd.grad(output, inputs, upstream) if gradients else ())]

    found = results(block_attention, BlockLayout(tree.branches, device))
    expected = results(tree_attention, TreeLayout(tree.branches, device))
    return all((a - b).abs().max() <= TOLERANCE * b.abs().max() for a, b in zip(found, expected, strict=True))
