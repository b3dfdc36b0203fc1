"""Whole searches by erratic policies: the guarantees, the cost, and rounds from a config."""

import asyncio
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mulligan
from benchmarks import agent_r_cost
from mulligan import call
from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.core.errors import ModelError
from mulligan.evaluation.revisions import revision_metrics
from mulligan.methods.agent_r.critique import INSTRUCTIONS
from mulligan.pipeline.commands import run as rounds
from mulligan.pipeline.commands.train import Trained
from mulligan.pipeline.config import load_config
from mulligan.pipeline.roles import Role
from mulligan.store import Store
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import Scripted, asked_amount, careful_teller, stored


class Killed(BaseException):
    pass


class Erratic(Scripted):
    """Its turns depend on the request's seed alone. It raises `error` at the requests numbered in `at`."""

    def __init__(self, error=None, at=(), jitter=False):
        super().__init__(self._turn)
        self._error, self._at, self._jitter = error, at, random.Random(0) if jitter else None

    async def complete(self, request):
        for _ in range(self._jitter.randrange(40) if self._jitter else 0):
            await asyncio.sleep(0)
        return await super().complete(request)

    def _turn(self, request):
        if len(self.requests) in self._at:
            raise self._error
        rng = random.Random(request.seed)
        if request.history[0].content == INSTRUCTIONS:
            return rng.choice(["good", "Eh?", "bad", "bad: I lost count."])
        wrong = [call("deposit", amount=0), call("deposit", amount=asked_amount(request) + 1), call("balance"), "No."]
        return careful_teller(request) if rng.random() < 0.5 else rng.choice(wrong)


def search(run, model, env=Bank, seed=0, keep=2, concurrency=None, **agent_r):
    options = {"env": env, "seed": seed, "max_turns": 4}
    mulligan.collect(run, model=Erratic(), tasks=4, faults=0.3, mistakes=0.2, **options)
    method = {"method": "agent-r", "agent_r": {"iterations": 3, **agent_r}, "attempts": 9, "keep": keep}
    return mulligan.repair(run, model=model, concurrency=concurrency, **method, **options)


def made(run):
    return stored(run, method="agent-r-search") + stored(run, method="agent-r")


@settings(max_examples=4)
@given(st.sampled_from([Bank, ReplayedBank]), st.integers(0, 10**6), st.booleans())
def test_the_guarantees_hold(env, seed, exhaustive):
    with tempfile.TemporaryDirectory() as folder:
        run, model = Path(folder), Erratic()
        search(run, model, env, seed, exhaustive=exhaustive)
        assert mulligan.audit(run, env=env).violations == []
        episodes, faults = made(run), {e.task.id: e.faults for e, _ in stored(run, method="collect")}
    assert sum(episode.usage.calls for episode, _ in episodes) == len(model.requests)
    assert max(Counter(e.task.id for e, _ in episodes if e.method == "agent-r").values(), default=0) <= 4
    judged = [request.history[1].content for request in model.requests if request.history[0].content == INSTRUCTIONS]
    assert len(judged) == len(set(judged))
    for episode, review in episodes:
        assert episode.faults == faults[episode.task.id]
        assert review.rejection or (episode.passed and min(review.trained) >= episode.branch)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run, model = tmp_path_factory.mktemp("whole"), Erratic()
    search(run, model, concurrency=1)
    assert len(stored(run, method="agent-r")) > 4
    return made(run), len(model.requests)


def test_the_order_of_arrival_changes_nothing(tmp_path, whole):
    search(tmp_path, Erratic(jitter=True))
    assert made(tmp_path) == whole[0]


@pytest.mark.parametrize("share", [0.2, 0.6, 0.9])
def test_a_killed_search_resumes_and_pays_only_for_what_is_not_stored(tmp_path, whole, share):
    episodes, calls = whole
    with pytest.raises(BaseExceptionGroup):
        search(tmp_path, Erratic(Killed, at=[int(share * calls)]))
    paid, resumed, idle = sum(episode.usage.calls for episode, _ in made(tmp_path)), Erratic(), Erratic()
    assert search(tmp_path, resumed) == search(tmp_path, idle)
    assert made(tmp_path) == episodes
    assert (len(resumed.requests), idle.requests) == (calls - paid, [])


@pytest.mark.parametrize("every", [5, 17])
def test_an_outage_is_no_reward_of_zero(tmp_path, whole, every):
    down = search(tmp_path, Erratic(ModelError("down"), at=range(every, 1000, every)))
    assert down.rejections["unscored"]
    assert all(row in whole[0] or row[1].rejection == "unscored" for row in made(tmp_path))
    search(tmp_path, Erratic())
    assert made(tmp_path) == whole[0]


def test_a_search_that_finds_nothing_stops_at_its_budget(tmp_path):
    class Hopeless(Bank):
        def verify(self, answer):
            return answer == "Done, and checked."

        def reference(self):
            return [call("balance"), "Done, and checked."]

    result = search(tmp_path, Erratic(), Hopeless, iterations=8, max_calls=20)
    spent = Counter()
    for episode, _ in made(tmp_path):
        spent[episode.task.id] += episode.usage.calls
    assert result.by_method["agent-r"].rejections == {"over_budget": 4}
    assert 10 < min(spent.values()) <= max(spent.values()) <= 20


def test_a_sampled_action_costs_one_step_of_an_environment_that_can_be_copied():
    cost = asyncio.run(agent_r_cost.measure(0, AgentRSettings(exhaustive=True), tasks=3, seed=0))
    # Only the failure's own path, which was run before the search, may have to be replayed.
    assert all(0 <= steps - calls <= 9 and calls > 200 for steps, calls in zip(cost.steps, cost.calls, strict=True))


def test_ten_step_tasks_stay_within_130_calls_and_200_steps():
    cost = asyncio.run(agent_r_cost.measure(0.3, AgentRSettings(), tasks=20, seed=0))
    assert max(cost.calls) <= 130 and max(cost.steps) <= 200
    assert cost.revised >= 0.8 * len(cost.calls)


ENVIRONMENT = """
from tests.support.bank import Bank

class Graded(Bank):
    def verify(self, answer):
        return {"Done.": 1, "Nearly.": 0.8, "Half.": 0.6}.get(answer.split()[-1] if answer else "", 0)
"""
CONFIG = """
run = "run"
env = "graded.py:Graded"
model = "base"
rounds = 3
collect = {samples = 2}
repair = {method = "agent-r", agent_r = {alpha = [0.5, 0.7, 1.0]}}
train = {}
eval = {tasks = 1}
"""


def test_three_rounds_from_a_config_raise_alpha_and_resume(tmp_path, monkeypatch):
    def guess(request):
        if len(model.requests) == 80:
            raise Killed
        return random.Random(request.seed).choice(["Done.", "Nearly.", "Half.", "No."])

    def train(run, options, jobs, *others, **more):
        (out := tmp_path / jobs[0]).mkdir(exist_ok=True)
        return Trained(candidates=0, examples=0, rejections={}, out=out, log=out, training={})

    model = Scripted(guess)
    monkeypatch.setattr(Role, "_load", lambda role: model)
    monkeypatch.setattr(rounds, "train_round", train)
    (tmp_path / "graded.py").write_text(ENVIRONMENT)
    (config := tmp_path / "mulligan.toml").write_text(CONFIG)
    (tmp_path / "base").mkdir()
    with pytest.raises(BaseExceptionGroup):
        mulligan.run(config)
    result = mulligan.run(config)
    calls = len(model.requests)
    assert mulligan.run(config) == result
    assert len(model.requests) == calls

    revisions = [episode for episode, _ in stored(result.run, method="agent-r")]
    assert [min(e.verdict.score for e in revisions if e.round == round) for round in (1, 2, 3)] == [0.6, 0.8, 1]
    assert len({episode.model for episode in revisions}) == 3
    with Store.open(result.run) as store:
        metrics = revision_metrics(store)
    for number, round in enumerate(result.rounds, 1):
        assert (metrics.revisions[number].verified, metrics.revisions[number].length) == (round.repaired[0].repaired, 1)
        assert metrics.loops[number].failures == round.collected.failed


def test_the_example_config_loads():
    config = load_config(Path(__file__).parents[2] / "examples" / "agent_r.toml")
    assert (config.rounds, config.repair[0].agent_r.alpha) == (3, (0.5, 0.7, 1.0))
