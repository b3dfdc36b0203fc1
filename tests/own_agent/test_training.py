"""Training on what a user's own loop showed the model."""

from functools import partial

import pytest

import mulligan
from mulligan import call
from mulligan.envs.loading import EnvironmentFactory
from mulligan.pipeline.tokenizing import path_tokens
from mulligan.rollout.branching import Runner
from mulligan.rollout.own_agent.loading import OwnLoop
from tests.support.bank import Bank
from tests.support.loops import SYSTEM, aside, converse
from tests.support.scripted import Scripted, play, stored


@pytest.mark.slow
def test_each_trained_turn_follows_the_prompt_that_it_was_sampled_from():
    from mulligan.models.rendering import Renderer

    renderer = Renderer.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    turns = iter([call("balance"), call("deposit", amount=11), "Done."])
    model, loop = Scripted(lambda request: next(turns)), partial(converse, shown=lambda m: m[:2] + m[2:][-2:])
    rows = path_tokens(renderer, play(Runner(EnvironmentFactory(Bank), OwnLoop(loop)), model).path, [4, 6])
    prompts = [renderer.prompt(request.messages(), request.tools) for request in model.requests[1:]]
    assert [row.ids[: row.weights.index(1.0)] for row in rows] == prompts


@pytest.mark.slow
def test_on_policy_rollouts_run_in_the_loop_and_side_calls_are_not_trained(tmp_path, monkeypatch):
    from mulligan.methods.on_policy.recording import Recorder
    from tests.support.tiny import tiny_model

    def loop(harness):
        aside(harness, "Which desk?")
        converse(harness)

    recorded, complete = [], Recorder.complete
    monkeypatch.setattr(Recorder, "complete", lambda self, request: recorded.append(request) or complete(self, request))
    tiny_model(tmp_path / "base", window=1024)
    quick = {"objective": "grpo", "steps": 1, "batch_size": 1, "group_size": 2, "max_tokens": 4, "precision": "fp32"}
    mulligan.train(tmp_path / "run", model=tmp_path / "base", env=Bank, agent=loop, **quick)
    assert [request.history[0].content for request in recorded] == [SYSTEM, SYSTEM]
    assert [episode.usage.calls for episode, _ in stored(tmp_path / "run")] == [2, 2]
