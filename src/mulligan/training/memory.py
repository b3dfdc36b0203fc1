"""How many tokens a pass can hold, estimated from the model's shape."""

from dataclasses import dataclass

import torch
from transformers import PreTrainedConfig

from mulligan.training.architectures import head_shape
from mulligan.training.packing import usual_pass

USABLE_SHARE = 0.85  # of a card; the rest is for a chunk of logits, the libraries and fragmentation
# With checkpointing, one layer at a time is whole. Its gradients and its attention's buffers each take less than that.
LAYERS_AT_ONCE = 3


@dataclass(frozen=True)
class Room:
    """The tokens whose activations fit."""

    plain: int
    checkpointed: int

    @classmethod
    def of(cls, config: PreTrainedConfig, dtype: torch.dtype, free_bytes: float) -> "Room":
        """For a model that can be packed."""
        layers, layer = config.num_hidden_layers, layer_bytes(config, dtype)
        checkpointed = layers * config.hidden_size * dtype.itemsize + LAYERS_AT_ONCE * layer
        return cls(max(1, int(free_bytes / (layers * layer))), max(1, int(free_bytes / checkpointed)))

    def plan(self, longest_row: int, tokens_per_pass: int | None) -> tuple[int, bool]:
        """The size of a pass, and whether it needs activation checkpointing."""
        tokens = tokens_per_pass or min(usual_pass(longest_row), self.checkpointed)
        return tokens, max(tokens, longest_row) > self.plain


def layer_bytes(config: PreTrainedConfig, dtype: torch.dtype) -> int:
    """What one layer keeps of one token for the backward pass: in its norms, its attention and its MLP."""
    heads, key_heads, dim = head_shape(config)
    expert = getattr(config, "moe_intermediate_size", config.intermediate_size)
    inner = expert * getattr(config, "num_experts_per_tok", 1)
    return int(dtype.itemsize * (8 * config.hidden_size + 6 * (heads + key_heads) * dim + 4 * inner))
