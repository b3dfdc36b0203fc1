"""The engine computes what plain transformers computes."""

import asyncio
import copy
import random

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

from mulligan.core.model import Sampling
from mulligan.models.engine import Engine, grouping, load_model
from mulligan.models.engine.architectures import PACKED_MODEL_TYPES, cache_bytes_per_token, can_pack
from tests.engine.tiny import GREEDY, ask, ask_together, assert_as_transformers, tiny_model, tokens

ALTERNATING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
QUIRKS = {
    "cohere": {"logit_scale": 0.5},
    "gemma2": {**ALTERNATING, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0},
    "gemma3_text": ALTERNATING,
    "granite": {"logits_scaling": 4.0, "attention_multiplier": 0.2},
    "mistral": {"sliding_window": 30},
    "mixtral": {"sliding_window": 7, "num_local_experts": 4},
    "phi3": {"sliding_window": 7},
    "qwen2": {**ALTERNATING, "use_sliding_window": True},
    "qwen3": {**ALTERNATING, "use_sliding_window": True},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": {**ALTERNATING, "use_sliding_window": True, "no_rope_layers": [0, 1]},
}
UNPACKABLE = {
    "gpt_oss": {**ALTERNATING, "num_local_experts": 4},  # attention sinks
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"state_size": 4},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "gpt2": {},
}


@pytest.fixture(autouse=True)
def share_short_prefixes(monkeypatch):
    monkeypatch.setattr(grouping, "_GROUP_COST", 60)


def play(engine, episodes, turns):
    """Uneven episodes under three system prompts, which sometimes branch from the middle of their history."""

    async def episode(index):
        rng = random.Random(index)
        history, played = tokens(40 + 15 * (index % 3), seed=index % 3), []
        for turn in range(turns):
            sampling = Sampling(temperature=rng.choice([0, 0.7, 1]), max_tokens=rng.randint(1, 6))
            history += tokens(rng.randint(0, 12), seed=rng.random())
            trace = await ask(engine, history, sampling, seed=10 * index + turn)
            played.append((trace, sampling.temperature))
            history = [*history, *trace.sampled_ids][: rng.choice([None, None, -5])]
        return played

    async def everything():
        return [turn for played in await asyncio.gather(*map(episode, range(episodes))) for turn in played]

    return asyncio.run(everything())


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
@pytest.mark.parametrize(("slots", "max_batch"), [(10_000, 64), (10_000, 3), (130, 64)])
def test_turns_and_branches_with_and_without_eviction(model_type, slots, max_batch):
    model = tiny_model(model_type)
    engine = Engine(model, max_batch=max_batch, cache_bytes=slots * cache_bytes_per_token(model))
    for trace, temperature in play(engine, episodes=12, turns=3):
        assert_as_transformers(model, trace, temperature)


@pytest.mark.parametrize("model_type", sorted(PACKED_MODEL_TYPES))
def test_every_packed_architecture(model_type):
    model = tiny_model(model_type, **QUIRKS.get(model_type, {}))
    assert can_pack(model.config)
    for trace, temperature in play(Engine(model), episodes=9, turns=2):
        assert_as_transformers(model, trace, temperature)


@pytest.mark.parametrize("model_type", UNPACKABLE)
def test_other_architectures_take_the_plain_path(model_type, caplog):
    model = tiny_model(model_type, **UNPACKABLE[model_type])
    for trace, temperature in play(Engine(model), episodes=2, turns=2):
        assert_as_transformers(model, trace, temperature, tolerance=1e-3)
    assert "one request at a time" in caplog.text


def test_rotary_frequencies_that_change_in_the_middle_of_a_reply():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [5.0] * 4, "rope_theta": 1e4}
    model = tiny_model("phi3", rope_parameters=rope, original_max_position_embeddings=16)
    (trace,) = ask_together(Engine(model), [tokens(14, seed=0)])
    for index, logprob in enumerate(trace.logprobs):
        logits = model(torch.tensor([trace.prompt_ids + trace.sampled_ids[:index]])).logits[0, -1]
        assert logprob == pytest.approx(logits.log_softmax(-1).max().item(), abs=2e-4)


def test_prompts_longer_than_one_pass_and_prompts_inside_each_other():
    model = tiny_model()
    long = tokens(700, seed=0)
    for trace in ask_together(Engine(model), [long, long, long[:600], long[:1], long[:650] + tokens(300, seed=1)]):
        assert_as_transformers(model, trace)


def test_samples_do_not_depend_on_the_batch():
    model = tiny_model()
    alone, together = (play(Engine(model, max_batch=size), episodes=8, turns=2) for size in (1, 64))
    assert [trace.sampled_ids for trace, _ in alone] == [trace.sampled_ids for trace, _ in together]


def test_training_between_generations():
    model = tiny_model(attention_dropout=0.5).train()
    engine, prompt = Engine(model), tokens(30, seed=0)
    (before,) = ask_together(engine, [prompt])
    assert all(module.training for module in model.modules())
    assert model.config._attn_implementation == "eager"

    model(torch.tensor([prompt]), labels=torch.tensor([prompt])).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    engine.weights_changed()
    (after,) = ask_together(engine, [prompt])

    assert (before.weights_version, after.weights_version) == (0, 1)
    assert after.logprobs != before.logprobs
    assert_as_transformers(model.eval(), after)


def test_large_key_biases_survive_bf16():
    model = tiny_model("qwen2", num_hidden_layers=1, rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    attention = model.model.layers[0].self_attn
    for projection in (attention.q_proj, attention.k_proj):  # a constant in the slowest rotary pair, as in Qwen2.5
        projection.weight.data[3::4] = 0
        projection.bias.data[3::4] = 64
    (trace,) = ask_together(Engine(model.bfloat16()), [tokens(30, seed=0)], Sampling(max_tokens=10))
    assert_as_transformers(model.float(), trace, temperature=1, tolerance=0.15)


def test_bf16_follows_new_weights_and_leaves_the_model_trainable():
    model, prompts = tiny_model("qwen2").bfloat16(), [tokens(600, seed=0), tokens(9, seed=1)]
    engine, ids = Engine(model), torch.tensor([prompts[1]])
    ask_together(engine, prompts)
    engine.weights_changed()
    model(ids, labels=ids).loss.backward()
    assert all(weight.grad is not None for weight in model.parameters())
    for name, weight in model.named_parameters():
        weight.data.mul_(0.5).add_(0.1 * name.endswith("bias"))
    for trace in ask_together(engine, prompts, Sampling(max_tokens=10)):
        assert_as_transformers(copy.deepcopy(model).float(), trace, temperature=1, tolerance=0.05)


def test_a_lora_adapter():
    model = get_peft_model(tiny_model(), LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    (trace,) = ask_together(Engine(model), [tokens(30, seed=0)])
    assert_as_transformers(model, trace)


def test_a_real_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = (
        load_model(name, dtype=torch.float32, device=torch.device("cpu")),
        AutoTokenizer.from_pretrained(name),
    )
    chats = [[{"role": "user", "content": f"What is the capital of {country}?"}] for country in ("France", "Japan")]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    engine = Engine(model)
    france, japan = ask_together(engine, prompts, GREEDY.model_copy(update={"max_tokens": 8}))

    assert (engine.context_length, engine.stop_ids) == (8192, {tokenizer.eos_token_id})
    assert "Paris" in tokenizer.decode(france.sampled_ids)
    assert_as_transformers(model, japan)
