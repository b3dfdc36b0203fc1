"""Tiny random models, and plain transformers as the oracle."""

import asyncio
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from mulligan.core.model import Sampling

VOCABULARY = 97
GREEDY = Sampling(temperature=0, max_tokens=5)


def tiny_model(model_type="llama", **overrides):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 1024,
        "initializer_range": 0.3,  # large enough that attending to a wrong key shows
        "pad_token_id": None,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **settings | overrides)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tokens(count, seed):
    return random.Random(seed).choices(range(VOCABULARY), k=count)


def ask(engine, prompt, sampling=GREEDY, seed=0, stop_ids=()):
    return engine.generate(prompt, sampling=sampling, seed=seed, stop_ids=stop_ids)


def ask_together(engine, prompts, sampling=GREEDY):
    async def together():
        return await asyncio.gather(*(ask(engine, prompt, sampling, seed) for seed, prompt in enumerate(prompts)))

    return asyncio.run(together())


def assert_as_transformers(model, trace, temperature=0, tolerance=2e-4):
    with torch.no_grad():
        ids = torch.tensor([trace.prompt_ids + trace.sampled_ids[:-1]])
        logits = model(ids, use_cache=False).logits[0, len(trace.prompt_ids) - 1 :]
    expected = (logits / (temperature or 1)).log_softmax(-1)[range(len(logits)), trace.sampled_ids]
    assert trace.logprobs == pytest.approx(expected.tolist(), abs=tolerance)
    if temperature == 0:
        assert list(trace.sampled_ids) == logits.argmax(-1).tolist()


def count_tokens_computed(model):
    """A list that grows by the size of each forward pass."""
    sizes = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].numel()))
    return sizes
