"""A packed step gives the loss and the gradients of its rows under plain transformers."""

from unittest import mock

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Qwen3Config

from mulligan.core.tokens import Row
from mulligan.core.train_settings import TrainSettings
from mulligan.training import attention, logprobs
from mulligan.training.architectures import PACKABLE_MODEL_TYPES
from mulligan.training.learner import Learner, room_on
from mulligan.training.logprobs import label_logprobs
from mulligan.training.memory import Room, layer_bytes
from mulligan.training.packing import pack
from mulligan.training.passes import pack_for
from mulligan.training.sft import sft_backward
from tests.training.flat import flat_loss, load_plain, random_rows, row_logprobs

MIXED_WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
PACKED = {
    "cohere": {"logit_scale": 0.5},
    "gemma": {},
    "gemma3_text": {"final_logit_softcapping": 1.5, **MIXED_WINDOWS},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.7, "embedding_multiplier": 2.0},
    "llama": {"tie_word_embeddings": True, "attention_dropout": 0.5},
    "mistral": {"sliding_window": 3},
    "mixtral": {"sliding_window": 3, "num_local_experts": 3},
    "olmo2": {},
    "olmo3": MIXED_WINDOWS,
    "phi3": {"sliding_window": 3, "resid_pdrop": 0.5},
    "qwen2": {"use_sliding_window": True, **MIXED_WINDOWS},
    "qwen3": {"use_sliding_window": True, **MIXED_WINDOWS},
    "qwen3_moe": {
        "use_sliding_window": True,
        "sliding_window": 3,
        "num_experts": 3,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 8,
    },
    "smollm3": {"use_sliding_window": True, "no_rope_layers": [0, 1], **MIXED_WINDOWS},
}
ROW_BY_ROW = {
    "bloom": {},  # positions come from ALiBi
    "gemma2": {"attn_logit_softcapping": 0.05, "final_logit_softcapping": 1.5, **MIXED_WINDOWS},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama": {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
    "mamba": {"state_size": 4},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 16,
        "linear_key_head_dim": 4,
        "linear_value_head_dim": 4,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
}


def learner_for(folder, **settings):
    return Learner(folder, TrainSettings(**{"precision": "fp32", **settings}), total_steps=1)


def assert_matches_flat(folder, rows, **settings):
    learner, plain = learner_for(folder, **settings), load_plain(folder)
    trees = pack_for(learner.model, rows, settings.get("tokens_per_pass"))
    expected = flat_loss(plain, rows)
    expected.backward()
    assert sft_backward(learner.model, trees) == pytest.approx(expected.item(), rel=1e-5)
    gradients = {name: master.grad.cpu() for name, master in learner.optimizer.masters.items()}
    expected_gradients = {name: weight.grad for name, weight in plain.named_parameters()}
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-5)
    return trees


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_random_trees(tiny_model, model_type, seed):
    assert len(assert_matches_flat(tiny_model(model_type), random_rows(seed))) == 1


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("tokens_per_pass", [1, 16])
@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_split_passes(tiny_model, model_type, tokens_per_pass, checkpointing):
    settings = {"tokens_per_pass": tokens_per_pass, "activation_checkpointing": checkpointing}
    assert len(assert_matches_flat(tiny_model(model_type), random_rows(0, count=16), **settings)) > 1


def test_checkpointing_runs_each_layer_again(tiny_model):
    model, calls = learner_for(tiny_model(), activation_checkpointing=True).model, []
    model.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    sft_backward(model, pack(random_rows(0)))
    assert len(calls) == 2


def test_head_in_chunks(tiny_model, monkeypatch):
    monkeypatch.setattr(logprobs, "LOGITS_PER_CHUNK", 5 * 32)
    (tree,) = assert_matches_flat(tiny_model("llama", **PACKED["llama"]), random_rows(1))
    assert len(tree.label_ids) > 15


@pytest.mark.parametrize("model_type", ["llama", "qwen3", "mamba"])
def test_several_labels_at_one_position(tiny_model, model_type):
    endings = [(4,), (5,), (5,), (6, 7), (8, 9)]
    rows = [Row((1, 2, 3, *ending), (0, 1, 0, *[0.5 * ending[0]] * len(ending))) for ending in endings]
    tree, *_ = assert_matches_flat(tiny_model(model_type), rows)
    assert list(tree.label_sources).count(2) > 1


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_fused_attention(tiny_model, model_type, monkeypatch):
    monkeypatch.setattr(attention, "MAX_UNFUSED_PATH", 0)
    assert_matches_flat(tiny_model(model_type, **PACKED[model_type]), random_rows(2, count=12))


@pytest.mark.parametrize("unfused", [0, 2048])
def test_long_branches_attend_in_spans(tiny_model, monkeypatch, unfused):
    monkeypatch.setattr(attention, "MAX_UNFUSED_PATH", unfused)
    monkeypatch.setattr(attention, "QUERIES_PER_SPAN", 2)
    assert_matches_flat(tiny_model("qwen3", **PACKED["qwen3"]), random_rows(2, count=12))


@pytest.mark.parametrize("checkpointing", [False, True])
def test_long_paths_in_bf16_are_computed_again_with_the_same_gradients(tiny_model, monkeypatch, checkpointing):
    gradients = []
    for unfused in (0, 2048):
        monkeypatch.setattr(attention, "MAX_UNFUSED_PATH", unfused)
        learner = learner_for(tiny_model(), precision="bf16", activation_checkpointing=checkpointing)
        sft_backward(learner.model, pack(random_rows(0)))
        gradients.append([master.grad for master in learner.optimizer.masters.values()])
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_a_step_that_would_not_fit_is_split_and_checkpointed(tiny_model):
    learner, rows = learner_for(tiny_model()), random_rows(0)
    learner.room = Room(plain=4096, checkpointed=9000)
    assert (learner.make_room([rows]), learner.checkpointing) == (4096, False)
    assert learner.make_room([[Row((1,) * 5000, ())]]) == 9000
    calls = []
    learner.model.model.layers[0].self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
    sft_backward(learner.model, pack(rows))
    assert len(calls) == 2


def test_qwen3_8b_with_lora_has_room_for_32768_tokens_on_80_gb():
    shape = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(Qwen3Config(**shape), dtype=torch.bfloat16)
        get_peft_model(model, LoraConfig(r=64, target_modules="all-linear"), autocast_adapter_dtype=False)
    tokens, checkpointing = room_on(model, torch.bfloat16, 80 * 10**9).plan(32768, None)
    assert tokens > 32768
    assert checkpointing


def test_the_estimate_of_a_layers_memory_is_close(tiny_model):
    def kept_bytes(layers, tokens):
        shape = {"hidden_size": 128, "intermediate_size": 384, "head_dim": 32, "num_key_value_heads": 1}
        model = learner_for(tiny_model("qwen3", num_hidden_layers=layers, **shape), precision="bf16").model
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            label_logprobs(model, pack([Row((1,) * (tokens + 1), (0.0,) * tokens + (1.0,))])[0])
        return sum(kept.values()), model.config

    with mock.patch.object(attention, "MAX_UNFUSED_PATH", 0):
        (a, config), (b, _), (c, _), (d, _) = (kept_bytes(layers, tokens) for layers in (2, 1) for tokens in (40, 20))
    assert 0.8 < (a - b - c + d) / 20 / layer_bytes(config, torch.bfloat16) < 1.1


@pytest.mark.parametrize("model_type", sorted(PACKABLE_MODEL_TYPES))
def test_every_packable_architecture(tiny_model, model_type):
    (tree,) = assert_matches_flat(tiny_model(model_type, **PACKED[model_type]), random_rows(0))
    assert len(tree.branches) > 2


@pytest.mark.parametrize("model_type", ROW_BY_ROW)
def test_other_architectures_train_row_by_row_and_say_so(tiny_model, model_type, caplog):
    trees = assert_matches_flat(tiny_model(model_type, **ROW_BY_ROW[model_type]), random_rows(0))
    assert [len(tree.branches) for tree in trees] == [1] * len(trees)
    assert "row by row" in caplog.text


def test_a_recurrent_model_refuses_a_branching_tree(tiny_model):
    model = learner_for(tiny_model("mamba", **ROW_BY_ROW["mamba"])).model
    with pytest.raises(ValueError, match="pack_for"):
        label_logprobs(model, pack(random_rows(0))[0])


def test_each_row_gets_its_own_logprobs_back(tiny_model):
    rows, plain = random_rows(3), load_plain(tiny_model())
    (tree,) = pack(rows)
    values = label_logprobs(learner_for(tiny_model()).model, tree).cpu()
    for index, row in enumerate(rows):
        expected = row_logprobs(plain, row)[torch.tensor(row.weights[1:]) > 0]
        torch.testing.assert_close(values[tree.row_labels[index]], expected)


def test_lora_gradients(tiny_model):
    rows = random_rows(4)
    packed, flat = (learner_for(tiny_model(), lora_rank=2, activation_checkpointing=True) for _ in range(2))
    flat.model.set_attn_implementation("eager")
    for learner in (packed, flat):
        torch.manual_seed(0)
        for master in learner.optimizer.masters.values():
            master.normal_(std=0.1)  # new adapters are half zeros, which would hide half the gradients
    sft_backward(packed.model, pack(rows))
    flat_loss(flat.model, rows).backward()
    assert all("lora_" in name for name in packed.optimizer.masters)
    for name, master in packed.optimizer.masters.items():
        assert master.grad.any()
        torch.testing.assert_close(master.grad, flat.optimizer.masters[name].grad, rtol=1e-3, atol=1e-5)
