"""The GPU's attention, as far as a CPU can run it: its mask, its forward pass, and the check that guards it."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_mask, flex_attention
from transformers import LlamaConfig

from mulligan.training import block_attention, kernel_check
from mulligan.training.attention import TREE_ATTENTION
from mulligan.training.block_attention import BLOCK_ATTENTION, BlockLayout
from mulligan.training.logprobs import label_logprobs
from mulligan.training.packing import pack
from tests.training.flat import random_rows
from tests.training.test_gradients import PACKED, learner_for

CPU = torch.device("cpu")
CONFIG = LlamaConfig(hidden_size=32, num_attention_heads=2, num_key_value_heads=1)


def dense_kernel(query, key, value, block_mask, **options):
    """Unlike FlexAttention, it has a backward pass on a CPU."""
    seen = create_mask(block_mask.mask_mod, 1, 1, *block_mask.seq_lengths, device=CPU)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, seen, **options)


@pytest.mark.parametrize("window", [None, 1, 9])
@pytest.mark.parametrize("seed", range(4))
def test_the_mask_and_its_blocks_show_each_token_its_ancestors(monkeypatch, seed, window):
    monkeypatch.setattr(block_attention, "BLOCK", 4)
    (tree,) = pack(random_rows(seed, count=24))
    layout = BlockLayout(tree.branches, CPU)
    expected = torch.eye(layout.size, dtype=torch.bool)
    for path in (branch.path for branch in tree.branches):
        for depth, token in enumerate(path):
            expected[token, path[: depth + 1][-(window or 0) :]] = True

    mask, tokens = layout.mask(window), torch.arange(layout.size)
    assert torch.equal(mask.mask_mod(0, 0, tokens[:, None], tokens), expected)

    def listed(counts, indices):
        blocks = torch.zeros_like(indices[0, 0], dtype=torch.bool)
        for row, count in enumerate(counts[0, 0]):
            blocks[row, indices[0, 0, row, :count]] = True
        return blocks

    some, every = listed(mask.kv_num_blocks, mask.kv_indices), listed(mask.full_kv_num_blocks, mask.full_kv_indices)
    by_block = expected.view(len(some), 4, len(some), 4)
    assert torch.equal(every, by_block.all(3).all(1))
    assert not (by_block.any(3).any(1) & ~(some ^ every)).any()
    assert (some | every).sum() < len(some) * (len(some) + 1) / 2


def test_a_model_gives_the_same_logprobs_and_new_trees_are_not_compiled_for(tiny_model, monkeypatch):
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return graph.forward

    kernel = torch.compile(flex_attention, fullgraph=True, backend=counting)
    monkeypatch.setattr(block_attention, "kernel", lambda: kernel)
    monkeypatch.setattr(block_attention, "BLOCK", 8)
    plain, blocks = (learner_for(tiny_model("qwen3", **PACKED["qwen3"])).model for _ in range(2))
    blocks.set_attn_implementation(BLOCK_ATTENTION)
    for count in (4, 24, 12, 40, 1, 32):
        (tree,) = pack(random_rows(count, count))
        with torch.no_grad():
            torch.testing.assert_close(label_logprobs(blocks, tree), label_logprobs(plain, tree))
    assert len(graphs) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_kernel_that_agrees_is_used(monkeypatch, dtype):
    monkeypatch.setattr(block_attention, "kernel", lambda: dense_kernel)
    assert kernel_check.checked_attention(CONFIG, dtype, CPU) == BLOCK_ATTENTION


def unmasked_kernel(query, key, value, block_mask, **options):
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, **options)


@pytest.mark.parametrize(
    ("kernel", "cause"), [(unmasked_kernel, "results differ"), (flex_attention, "backward on CPU")]
)
def test_one_that_differs_or_fails_is_not_and_training_says_so(monkeypatch, caplog, kernel, cause):
    monkeypatch.setattr(block_attention, "kernel", lambda: kernel)
    assert kernel_check.checked_attention(CONFIG, torch.float32, CPU) == TREE_ATTENTION
    assert cause in caplog.text
