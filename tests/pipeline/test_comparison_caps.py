"""The cap on sampled tokens, the pairing of arms, and the config. No model is trained here."""

import asyncio
import random
from pathlib import Path

import pytest

import mulligan
from mulligan import MulliganError, call
from mulligan.core.model import Request
from mulligan.evaluation.sheets import Key
from mulligan.pipeline.comparison.sampling import sample_arm
from mulligan.pipeline.comparison.settings import load_design
from mulligan.pipeline.comparison.standings import standings
from mulligan.pipeline.options import RepairOptions
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller, runner_of

EACH_CALL = 5
TOP = 'run = "run"\nenv = "warehouse"\nmodel = "m"\n'


class BigBank(Bank):
    @classmethod
    def tasks(cls, split):
        amounts = range(100, 114) if split == "train" else range(200, 202)
        return [mulligan.Task(id=n, prompt=f"Deposit {n}.", data={"amount": n}) for n in amounts]


def erratic_teller(request):
    if not request.tools:
        return "bad: I gave deposit the wrong amount, and I will copy the amount from the request."
    if request.history[-1].role == "tool":
        return "Done."
    return careful_teller(request) if random.Random(request.seed).random() < 0.4 else call("deposit", amount=1)


async def ponder(attempt):
    """It asks the model, and does not say so. Every other failure then gets no branch."""
    agent, failure = attempt.agent, attempt.failure
    await agent.model.complete(Request((failure.path[0].message,), (), agent.sampling, attempt.origin.seed))
    return attempt.branch() if failure.task.data["amount"] % 2 else "gave_up"


def sample(run, method, cap, model=None, **settings):
    collected = mulligan.collect(run, env=BigBank, model=Scripted(careless_teller)).job
    model = model or Scripted(erratic_teller)
    options = RepairOptions(env=BigBank, model=model, method=method, **{"attempts": 8} | settings)
    return asyncio.run(sample_arm(run, runner_of(BigBank), options, collected, cap))


@pytest.mark.parametrize("method", ["sr,kr,ur", "agent-r", "reflexion", [ponder]])
def test_every_call_of_every_role_counts(tmp_path, method):
    model, user = Scripted(erratic_teller), Scripted(lambda request: "That is too much.", "user")
    sampled = sample(tmp_path, method, 10**6, model, user_model=user)
    assert sampled.tokens == EACH_CALL * len(model.requests + user.requests) > 0
    assert bool(user.requests) == ("ur" in method)
    assert not sampled.discarded_tokens


@pytest.mark.parametrize(("method", "cap"), [("sr,kr", 400), ("agent-r", 350), ("reflexion", 300), ([ponder], 150)])
def test_neither_a_stop_nor_concurrency_nor_a_higher_cap_changes_what_is_kept(tmp_path, method, cap):
    whole = sample(tmp_path / "whole", method, cap)
    assert cap * 0.7 < whole.tokens <= cap < whole.tokens + whole.discarded_tokens

    def stopping(request):
        if len(stopped.requests) > 20:
            raise MulliganError("stopped")
        return erratic_teller(request)

    stopped = Scripted(stopping)
    with pytest.raises(MulliganError, match="stopped"):
        sample(tmp_path / "stopped", method, cap, stopped, concurrency=3)
    assert sample(tmp_path / "stopped", method, cap, concurrency=1).kept == whole.kept
    assert sample(tmp_path / "stopped", method, cap + 100).kept.keys() > whole.kept.keys()
    assert sample(tmp_path / "stopped", method, cap).kept == whole.kept


def test_every_failure_gets_a_first_try_before_any_gets_a_second(tmp_path):
    sampled = sample(tmp_path, "retry", 14 * 2 * EACH_CALL)
    with Store.open(tmp_path) as store:
        assert len({store.episode(id).parent for id in sampled.kept}) == len(sampled.kept) == 14


def marks(*passed):
    outcomes = {1: "passed", 0: "failed", None: "unscored"}
    return {Key("clean", str(task), 0): (str(task), outcomes[each]) for task, each in enumerate(passed)}


def test_seeds_are_averaged_task_by_task_and_an_outage_is_in_no_pair():
    arms = {
        "start": {0: marks(0, 0, 0, 0)},
        "successes": {0: marks(1, 0, 0, 0)},
        "retries": {},
        "prompt": {0: marks(1, 1, 0, None)},
        "resft": {0: marks(1, 1, 1, 1), 1: marks(1, 1, 0, 1)},
    }
    found, best_control = standings(arms)
    resft = found["resft"]["clean"]
    assert (best_control, found["retries"]) == ({"clean": "prompt"}, {})
    assert (resft.rate.rate, resft.by_seed) == (7 / 8, {0: 1, 1: 0.75})
    changes = (resft.over_start, resft.over_successes, resft.over_best_control)
    assert [(change.pairs, change.difference) for change in changes] == [(4, 3.5 / 4), (4, 2.5 / 4), (3, 0.5 / 3)]


def test_arms_take_their_methods_from_their_names_and_their_paths_from_the_file(tmp_path):
    file = tmp_path / "mulligan.toml"
    arms = '[compare.arms.resft]\nseeds = 3\n[compare.arms.own]\nmethod = "own.py:fix"\nattempts = 2\n'
    file.write_bytes(f'\ufeff{TOP}\n[repair]\nskills = "skills.toml"\n{arms}'.replace("\n", "\r\n").encode())
    design = load_design(file)
    tables = dict(zip((arm.name for arm in design.arms), design.config.repair, strict=True))
    assert list(tables) == ["successes", "retries", "prompt", "resft", "own"]
    assert (tables["resft"].method, tables["resft"].attempts, design.arms[3].seeds) == (["sr", "kr", "ur"], 8, 3)
    assert (tables["own"].method, tables["own"].attempts) == ([f"{tmp_path / 'own.py'}:fix"], 2)
    assert {table.skills for table in tables.values()} == {tmp_path / "skills.toml"}
    assert design.config.run == tmp_path / "run"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds = 2", "one collection"),
        ("dry_run = true", "no dry run"),
        ('base_url = "http://localhost:8000/v1"', "remove base_url"),
        ('[train]\nobjective = "dpo"', "by SFT"),
        ("[compare]\nsampled_token = 5", "did you mean sampled_tokens"),
        ("[compare.level_off]", "needs a .warm_start"),
        ('[compare.arms.retries]\nmethod = "sr"', "is unguided"),
        ("[compare.arms.prompt]\nseeds = 3", "no use for seeds"),
        ("[compare.arms.start]", "another name"),
        ("[compare.arms.sr]\nbudget = 5", "replace budget"),
        ('[compare.arms.reflexion.reflexion]\nlessons = "l.jsonl"', "keeps its arms apart"),
    ],
)
def test_what_would_spoil_a_comparison_is_refused(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(TOP + text)
    with pytest.raises(MulliganError, match=message):
        load_design(tmp_path / "c.toml")


@pytest.mark.parametrize("name", ["warehouse", "textcraft"])
def test_the_benchmarks_load(name):
    design = load_design(Path(__file__).parents[2] / "benchmarks" / f"compare_{name}.toml")
    assert {"resft", "agent-r"} < {arm.name for arm in design.arms}
    assert design.config.env == name
