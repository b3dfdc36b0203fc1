"""Training on what a user's own loop showed the model."""

from functools import partial

import pytest

from mulligan import call
from mulligan.envs.loading import EnvironmentFactory
from mulligan.pipeline.tokenizing import path_tokens
from mulligan.rollout.branching import Runner
from mulligan.rollout.own_agent.loading import OwnLoop
from tests.support.bank import Bank
from tests.support.loops import converse
from tests.support.scripted import Scripted, play


@pytest.mark.slow
def test_each_trained_turn_follows_the_prompt_that_it_was_sampled_from():
    from mulligan.models.rendering import Renderer

    renderer = Renderer.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    turns = iter([call("balance"), call("deposit", amount=11), "Done."])
    model, loop = Scripted(lambda request: next(turns)), partial(converse, shown=lambda m: m[:2] + m[2:][-2:])
    rows = path_tokens(renderer, play(Runner(EnvironmentFactory(Bank), OwnLoop(loop)), model).path, [4, 6])
    prompts = [renderer.prompt(request.messages(), request.tools) for request in model.requests[1:]]
    assert [row.ids[: row.weights.index(1.0)] for row in rows] == prompts
