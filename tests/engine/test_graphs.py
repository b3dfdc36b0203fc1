"""Passes on static shapes compute what the others do. On a CPU, a tape of torch's operations stands in for a graph."""

from collections import Counter

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mulligan.core.model import Sampling
from mulligan.models.engine import Engine, graphs, packed
from mulligan.models.engine.architectures import PACKED_MODEL_TYPES, cache_bytes_per_token, has_experts
from mulligan.models.engine.grouping import Span, static_group
from tests.engine.test_equivalence import QUIRKS, play
from tests.engine.tiny import ask_together, assert_as_transformers, tiny_model, tokens

DENSE = sorted(PACKED_MODEL_TYPES - {"mixtral", "qwen3_moe"})
PROMPTS = [tokens(300, seed=0) + tokens(3 + index, seed=index + 1) for index in range(3)]


class Tape(TorchDispatchMode):
    """Like a graph, it repeats the same operations on the same memory, and runs none of the model's Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            raise RuntimeError(f"{operation} is not permitted while capturing")
        self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.steps:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def counts(monkeypatch):
    counts = Counter()

    class TapeRecorder:
        def __init__(self, device):
            """It needs no stream."""

        def capture(self, run):
            run()
            with Tape() as tape:
                output = run()
            counts["captures"] += 1
            return lambda: (counts.update(["replays"]), tape.replay()), output

    monkeypatch.setattr(graphs, "Recorder", TapeRecorder)
    monkeypatch.setattr(packed, "can_capture", lambda model: True)
    return counts


@pytest.mark.parametrize("model_type", DENSE)
def test_every_dense_architecture(model_type, counts, caplog):
    model = tiny_model(model_type, **QUIRKS.get(model_type, {}))
    assert not has_experts(model.config)
    for trace, temperature in play(Engine(model), episodes=4, turns=3):
        assert_as_transformers(model, trace, temperature)
    assert counts["replays"] > counts["captures"]
    assert not caplog.text


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe"])
def test_experts_are_known(model_type):
    assert has_experts(tiny_model(model_type, **QUIRKS[model_type]).config)


def test_turns_and_branches_with_eviction(counts, caplog):
    model = tiny_model("qwen3")
    for trace, temperature in play(Engine(model, cache_bytes=130 * cache_bytes_per_token(model)), 8, turns=3):
        assert_as_transformers(model, trace, temperature)
    assert counts["replays"] > 20
    assert not caplog.text


@pytest.mark.parametrize("adapter", [False, True])
def test_an_update_in_place_and_a_new_cache(adapter, counts, caplog):
    model = tiny_model()
    if adapter:
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    engine = Engine(model)
    before = ask_together(engine, PROMPTS)
    engine.weights_changed()
    for weight in model.parameters():
        weight.data.mul_(0.9)
    counts.clear()
    for old, new in zip(before, ask_together(engine, PROMPTS), strict=True):
        assert new.logprobs != old.logprobs
        assert_as_transformers(model, new)
    assert counts["replays"] > counts["captures"] > 0
    assert not caplog.text


def reads_a_result(module, inputs):
    inputs[0].sum().item()


def test_a_capture_that_fails_is_reported_once_and_changes_nothing(counts, caplog):
    model = tiny_model()
    model.model.layers[1].register_forward_pre_hook(reads_a_result)
    engine = Engine(model)
    for _ in range(2):
        for trace in ask_together(engine, PROMPTS):
            assert_as_transformers(model, trace)
        engine.weights_changed()
    assert caplog.text.count("could not be captured") == 1


def test_a_graph_that_ignores_new_inputs_is_never_believed(counts, caplog, monkeypatch):
    model = tiny_model()
    monkeypatch.setattr(Tape, "replay", lambda self: None)
    for trace in ask_together(Engine(model), PROMPTS, Sampling(max_tokens=8)):
        assert_as_transformers(model, trace, temperature=1)
    assert counts["replays"] == caplog.text.count("gave other logits") == 1


def test_static_shapes_are_few_and_read_a_shared_prompt_once():
    def group(requests, own, count=1):
        paths = [[*range(3000), *range(10_000 * row, 10_000 * row + own)] for row in range(1, 1 + requests)]
        return static_group([Span(path, count, row * count) for row, path in enumerate(paths)])

    groups = [group(33, 130), group(64, 256), group(3, 200, count=20)]
    assert {(len(each.spans), each.shared, each.widths) for each in groups} == {(64, 3000, (4096, 256))}
    assert group(2, 300, count=200) is None
    assert group(64, 5000) is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_real_graphs(caplog):
    model = tiny_model("qwen3")
    engine = Engine(tiny_model("qwen3").cuda())
    for _ in range(2):
        for trace, temperature in play(engine, episodes=12, turns=3):
            assert_as_transformers(model, trace, temperature, tolerance=1e-3)
        assert any(graph.checked for graph in engine._worker._runner._graphs._graphs.values())
        engine.weights_changed()
        for weight in (*model.parameters(), *engine.model.parameters()):
            weight.data.mul_(0.9)
    assert not caplog.text
