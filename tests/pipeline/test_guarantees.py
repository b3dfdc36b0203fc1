"""The guarantees, over random policies, faults and outages, in environments that are copied and replayed."""

import asyncio
import json
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mulligan
from mulligan import Skill, call
from mulligan.core.errors import ModelError
from mulligan.core.messages import Message
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import Scripted, asked_amount, careful_teller, runner_of, stored

SECRET = "Vault_7731"
METHODS = "sr,kr,ur,forward,retry"


class Killed(BaseException):
    pass


def environment(base):
    class Advised(base):
        @classmethod
        def skills(cls):
            return [Skill(text=f"Deposit what is still owed, as they do in {SECRET}.")]

        @classmethod
        def tasks(cls, split):
            return base.tasks(split) + base.tasks("test")[:1]  # one test task hides among the train tasks

    return Advised


def erratic(care, outages=0.0, dies_after=None):
    """Its turns depend on the request's seed alone, as a real sampler's do."""

    def policy(request):
        if len(model.requests) == dies_after:
            raise Killed
        rng = random.Random(request.seed)
        if rng.random() < outages:
            raise ModelError("down")
        if rng.random() < care:
            turn = careful_teller(request)
            return f"Done, in {SECRET}." if turn == "Done." and request.guidance and rng.random() < 0.3 else turn
        wrong = [call("deposit", amount=amount) for amount in (0, "x", asked_amount(request) + 1)]
        broken = Message(role="assistant", content="<tool_call>", malformed="cut")
        return rng.choice([*wrong, broken, call("balance"), call("nothing"), "Done.", "No."])

    model = Scripted(policy)
    return model


def run_stages(run, env, model, seed):
    options = {"env": env, "model": model, "seed": seed, "max_turns": 4}
    collected = mulligan.collect(run, faults=0.3, mistakes=0.2, **options)
    mulligan.repair(run, method=METHODS, attempts=2, **options)
    return collected


def export(run, format):
    mulligan.export(run, format=format, out=run / "out.jsonl", provenance=True)
    return [json.loads(line) for line in (run / "out.jsonl").read_text().splitlines()]


bases, seeds, cares = st.sampled_from([Bank, ReplayedBank]), st.integers(0, 10**6), st.floats(0.4, 0.8)


@settings(max_examples=12)
@given(bases, seeds, cares, st.sampled_from([0, 0.05]))
def test_the_guarantees_hold(base, seed, care, outages):
    env = environment(base)
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        collected = run_stages(run, env, erratic(care, outages), seed)
        episodes = {episode.id: episode for episode, _ in stored(run)}
        rows, funnel = export(run, "openai"), mulligan.stats(run).funnel
        assert mulligan.audit(run, env=env).violations == []

    assert collected.episodes == collected.passed + collected.failed + collected.unscored == 6
    assert funnel.candidates == len(rows) + sum(funnel.rejections.values()) >= len(episodes)
    assert SECRET not in json.dumps(rows)
    for episode in episodes.values():
        assert episode.task.data["amount"] < 20
        assert (episode.verdict.outcome == "unscored") == (episode.verdict.stop_reason == "model_error")
        assert episode.parent is None or episodes[episode.parent].verdict.outcome == "failed"
    for row in rows:
        episode, messages = episodes[row["meta"]["id"]], row["messages"]
        assert episode.passed
        asyncio.run(runner_of(env).replay(episode))
        assert messages[-1]["weight"] == 1
        for index, message in enumerate(messages[:-1]):
            if message.get("weight"):
                assert index >= episode.branch
                assert episode.path[index + 1].error in (None, "fault")


@settings(max_examples=6)
@given(bases, seeds, st.integers(1, 25))
def test_a_killed_run_resumes_to_the_same_result(base, seed, dies_after):
    env = environment(base)
    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        uninterrupted = erratic(0.4)
        run_stages(whole, env, uninterrupted, seed)
        with pytest.raises(BaseExceptionGroup):
            run_stages(broken, env, erratic(0.4, dies_after=min(dies_after, len(uninterrupted.requests))), seed)
        run_stages(broken, env, erratic(0.4), seed)
        assert export(broken, "episodes") == export(whole, "episodes")
        assert export(broken, "openai") == export(whole, "openai")
        idle = erratic(0.4)
        run_stages(broken, env, idle, seed)
        assert idle.requests == []
