"""What the engine needs to know about a model, read from its config."""

import sys

from transformers import PreTrainedConfig, PreTrainedModel

# A list rather than a rule, since a config does not reveal every way in which a layer can mix tokens.
# The tests compare each entry with plain transformers.
PACKED_MODEL_TYPES = frozenset(
    {
        "cohere",
        "gemma",
        "gemma2",
        "gemma3_text",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo2",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)


def can_pack(config: PreTrainedConfig) -> bool:
    """Whether a token's keys and values depend only on the tokens before it, and are all that later tokens need."""
    causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
    return config.model_type in PACKED_MODEL_TYPES and causal and not rescales_positions(config)


def has_experts(config: PreTrainedConfig) -> bool:
    return bool(getattr(config, "num_experts_per_tok", None))


def rescales_positions(config: PreTrainedConfig) -> bool:
    """Whether the rotary frequencies change with the sequence's length, which makes cached keys stale."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [each for each in rope.values() if isinstance(each, dict)]
    return any(each.get("rope_type") in ("dynamic", "longrope") for each in [rope, *by_layer_type])


def window(config: PreTrainedConfig) -> int:
    """A recurrent model has no limit."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def cache_bytes_per_token(model: PreTrainedModel) -> int:
    config = model.config
    features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * features * model.dtype.itemsize)
