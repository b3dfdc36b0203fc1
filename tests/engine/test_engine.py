"""Limits, reuse, and the life of a request."""

import asyncio
import gc
import threading
import weakref

import pytest
import torch

from mulligan.core.errors import ContextFullError, ModelError, MulliganError
from mulligan.core.model import Sampling
from mulligan.models.engine import Engine, load_model, worker
from mulligan.models.engine.architectures import cache_bytes_per_token
from tests.engine.tiny import ask, ask_together, assert_as_transformers, count_tokens_computed, tiny_model, tokens

LONG = Sampling(temperature=0, max_tokens=1000)
ONE = Sampling(temperature=0, max_tokens=1)


class Gate:
    """Holds a model's third forward pass open."""

    def __init__(self, model):
        self.passes, self.reached, self.opened = 0, threading.Event(), threading.Event()
        model.lm_head.register_forward_hook(self.hold)

    def hold(self, *_):
        self.passes += 1
        if self.passes == 3:
            self.reached.set()
            assert self.opened.wait(30)

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, 30)


def test_a_reply_ends_with_its_stop_token():
    engine, prompt = Engine(tiny_model()), tokens(9, seed=0)
    free = asyncio.run(ask(engine, prompt)).sampled_ids
    stopped = asyncio.run(ask(engine, prompt, stop_ids={free[2], prompt[-1]})).sampled_ids
    assert len(free) == 5
    assert stopped == free[: free.index(free[2]) + 1]


@pytest.mark.parametrize(("window", "slots"), [(20, 1000), (1000, 20)])
def test_the_window_and_the_cache_both_limit_the_length(window, slots):
    model = tiny_model(max_position_embeddings=window)
    engine = Engine(model, cache_bytes=slots * cache_bytes_per_token(model))
    assert len(asyncio.run(ask(engine, tokens(17, seed=0), LONG)).sampled_ids) == 3
    with pytest.raises(ContextFullError, match="20 tokens"):
        asyncio.run(ask(engine, tokens(20, seed=0)))


@pytest.mark.parametrize("prompt", [[], [1, 97], [-1]])
def test_a_bad_prompt_is_refused(prompt):
    with pytest.raises(MulliganError, match="The prompt"):
        asyncio.run(ask(Engine(tiny_model()), prompt))


@pytest.mark.parametrize("setting", ["max_batch", "cache_bytes"])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(MulliganError, match=setting):
        Engine(tiny_model(), **{setting: 0})


def test_prefixes_are_computed_once_and_kept_between_turns():
    model = tiny_model()
    engine, sizes = Engine(model), count_tokens_computed(model)
    prompts = [[*tokens(200, seed=index % 2), index] for index in range(10)]
    traces = ask_together(engine, prompts, ONE)
    assert 400 < sum(sizes) < 500

    sizes.clear()
    ask_together(engine, [[*trace.prompt_ids, *trace.sampled_ids, 5] for trace in traces], ONE)
    assert sum(sizes) < 40


def test_the_event_loop_runs_during_a_pass_and_a_cancelled_request_harms_no_other():
    model = tiny_model()
    engine, gate = Engine(model), Gate(model)

    async def scenario():
        doomed = asyncio.create_task(ask(engine, tokens(20, seed=0), LONG))
        other = asyncio.create_task(ask(engine, tokens(25, seed=0)))
        await gate.wait()
        doomed.cancel()
        await asyncio.sleep(0.01)
        assert not doomed.done()  # the model is still in use
        gate.opened.set()
        with pytest.raises(asyncio.CancelledError):
            await doomed
        return await other

    trace = asyncio.run(scenario())
    assert gate.passes < 10
    assert_as_transformers(model, trace)


def test_a_crash_reaches_every_request_and_leaves_nothing_half_cached():
    model = tiny_model()
    engine, prompts = Engine(model, max_batch=2), [tokens(20 + index, seed=0) for index in range(5)]

    def crash(*_):
        raise RuntimeError("out of memory")

    async def scenario():
        return await asyncio.gather(*(ask(engine, prompt) for prompt in prompts), return_exceptions=True)

    with model.model.layers[1].register_forward_pre_hook(crash):
        assert [str(error) for error in asyncio.run(scenario())] == ["out of memory"] * 5
    for trace in ask_together(engine, prompts):
        assert_as_transformers(model, trace)


def test_new_weights_restart_a_pending_request():
    model = tiny_model()
    engine, gate = Engine(model), Gate(model)

    async def scenario():
        request = asyncio.create_task(ask(engine, tokens(20, seed=0), Sampling(temperature=0, max_tokens=100)))
        await gate.wait()
        model.model.embed_tokens.weight.data.neg_()
        gate.opened.set()
        engine.weights_changed()
        return await request

    trace = asyncio.run(scenario())
    assert trace.weights_version == engine.weights_version == 1
    assert_as_transformers(model, trace)


def test_closing_fails_pending_and_later_requests():
    engine = Engine(tiny_model())

    async def scenario():
        request = asyncio.create_task(ask(engine, [1], LONG))
        await asyncio.sleep(0)
        engine.close()
        await request

    for attempt in (scenario(), ask(engine, [1])):
        with pytest.raises(ModelError, match="closed"):
            asyncio.run(attempt)


def test_an_idle_engine_keeps_no_thread_and_starts_one_again(monkeypatch):
    monkeypatch.setattr(worker, "_IDLE_SECONDS", 0)
    model, threads = tiny_model(), set()
    model.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    engine = Engine(model)
    for _ in range(2):
        ask_together(engine, [[1]])
        for thread in threads:
            thread.join(30)
    assert [(thread.daemon, thread.is_alive()) for thread in threads] == [(True, False)] * 2


def test_a_forgotten_engine_frees_its_model():
    engine = Engine(tiny_model())
    ask_together(engine, [[1]])
    model = weakref.ref(engine.model)
    del engine
    gc.collect()
    assert model() is None


def test_loading_a_folder_is_quiet(tmp_path, capfd):
    tiny_model(eos_token_id=[2, 3]).save_pretrained(tmp_path)
    capfd.readouterr()
    assert Engine.load(str(tmp_path)).stop_ids == {2, 3}
    assert capfd.readouterr() == ("", "")


def test_pickled_weights_and_missing_folders_are_refused_in_one_line(tmp_path):
    model = tiny_model()
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(MulliganError, match=r"\ACannot load the model [^\n]*safetensors weights\.\Z"):
            load_model(str(folder))
