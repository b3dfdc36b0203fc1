"""A tiny random model with SmolLM2's real tokenizer."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from mulligan.models.rendering import Renderer


def tiny_model(folder, window=512):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    spread = {"initializer_range": 0.3}  # so that tokens differ in loss, and a wrong weight shows
    config = LlamaConfig(vocab_size=49152, max_position_embeddings=window, tie_word_embeddings=True, **sizes, **spread)
    LlamaForCausalLM(config).save_pretrained(folder)
    Renderer.load("HuggingFaceTB/SmolLM2-135M-Instruct").tokenizer.save_pretrained(folder)
    return folder
