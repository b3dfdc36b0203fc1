"""Which models can be trained on a packed tree, and how their heads make logits."""

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel

from mulligan.models.engine.architectures import rescales_positions

# Tokens must meet only in attention, and know their place only from `position_ids`. A config cannot show that, so
# these are listed by name, and the tests compare each with plain transformers. Any other model is trained row by row.
PACKABLE_MODEL_TYPES = frozenset(
    {
        "cohere",
        "gemma",
        "gemma3_text",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo2",
        "olmo3",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)


def can_pack(config: PreTrainedConfig) -> bool:
    """Rescaled positions would change every token's rotation with the length of the longest row in the pass."""
    return config.model_type in PACKABLE_MODEL_TYPES and not rescales_positions(config)


def head_shape(config: PreTrainedConfig) -> tuple[int, int, int]:
    """A packable model's query heads, its key heads, and their width."""
    heads = config.num_attention_heads
    return heads, config.num_key_value_heads or heads, getattr(config, "head_dim", None) or config.hidden_size // heads


def head_logits(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    """What a packable model's own forward pass does with its last hidden states."""
    config = model.config
    logits: Tensor = model.get_output_embeddings()(hidden)
    if config.model_type == "cohere":
        return logits * float(config.logit_scale)
    if config.model_type == "granite":
        return logits / float(config.logits_scaling)
    if config.model_type == "gemma3_text" and config.final_logit_softcapping:
        cap = float(config.final_logit_softcapping)
        return torch.tanh(logits / cap) * cap
    return logits
