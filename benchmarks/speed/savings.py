"""What computing each shared prefix once can save, which bounds the gain over a trainer of flat rows."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transformers import PreTrainedConfig

from mulligan.core.tokens import Row
from mulligan.training.architectures import head_shape
from mulligan.training.packing import PackedTree, pack


class Saving(NamedTuple):
    tokens: float
    flops: float


def saving(config: PreTrainedConfig, steps: Sequence[Sequence[Row]], tokens_per_pass: int = sys.maxsize) -> Saving:
    """Both sides are taken to run the head on trained tokens only, and to attend to no masked key."""
    flat = [tree for rows in steps for row in rows for tree in pack([row])]
    packed = [tree for rows in steps for tree in pack(rows, tokens_per_pass)]
    tokens = [sum(len(tree.ids) for tree in trees) for trees in (flat, packed)]
    return Saving(tokens[0] / tokens[1], flops(config, flat) / flops(config, packed))


def flops(config: PreTrainedConfig, trees: Iterable[PackedTree]) -> float:
    """Of the forward and backward passes of a dense model with a gated MLP."""
    heads, key_heads, dim = head_shape(config)
    layers, hidden = config.num_hidden_layers, config.hidden_size
    a_token = layers * hidden * (2 * (heads + key_heads) * dim + 3 * config.intermediate_size)
    a_key, a_label = layers * 2 * heads * dim, hidden * config.vocab_size
    return 6.0 * sum(
        a_token * len(tree.ids) + a_key * int((tree.depths + 1).sum()) + a_label * len(tree.label_ids) for tree in trees
    )
