"""The worked examples on learning from failed trajectories."""

import json
from collections import Counter

import pytest

import mulligan
from mulligan import Task, call
from mulligan.data.balance import retention_by_family
from mulligan.data.examples import load_example, select
from mulligan.store import Store
from tests.support.bank import Bank
from tests.support.scripted import Scripted, asked_amount, careful_teller, contents, stored
from tests.support.shop import Shop


class Depots(Shop):
    def get_stock(self, sku: str) -> dict:
        return {"depot": "HZ", "stock": super().get_stock(sku)}


def mistypes(request):
    last = request.history[-1]
    if last.role == "tool" and "HZ" in last.content:
        return "HZ has 2."
    if request.guidance:
        return call("get_stock", sku="A17")
    return "It is unknown." if last.role == "tool" else call("get_stock", sku="A18")


@pytest.fixture
def fixture_run(tmp_path):
    mulligan.collect(tmp_path, env=Depots, model=Scripted(mistypes))
    mulligan.repair(tmp_path, env=Depots, model=Scripted(mistypes), method="sr,forward")
    return tmp_path


def test_first_action_and_recovery_examples_have_the_right_target_boundary(fixture_run):
    with Store.open(fixture_run) as store:
        examples = {(e := load_example(store, c)).kind: e for c, rejection in select(store) if not rejection}
    right = ['get_stock(sku="A17")', json.dumps({"depot": "HZ", "stock": 2}), "HZ has 2."]
    assert contents(examples["first_action"].episode) == right
    assert examples["first_action"].review.trained == (2, 4)
    assert contents(examples["recovery"].episode) == ['get_stock(sku="A18")', "Error: unknown_sku", *right]
    assert examples["recovery"].review.trained == (4, 6)


def test_an_a17_call_with_the_a18_result_is_caught(fixture_run):
    [(failure, _)], [(repair, review)] = stored(fixture_run, method="collect"), stored(fixture_run, method="sr")
    with Store.open(fixture_run, "write") as store:
        store.add(repair.model_copy(update={"path": (*repair.path[:3], failure.path[3], repair.path[4])}), review)
    details = [violation.detail for violation in mulligan.audit(fixture_run, env=Depots).violations]
    assert any("message 3 was 'Error: unknown_sku', but replay gave" in detail for detail in details)


class Pool(Bank):
    @classmethod
    def tasks(cls, split):
        amounts = range(100, 200) if split == "train" else [7]
        return [
            Task(id=n, prompt=f"Deposit {n}.", family="easy" if n < 150 else "hard", data={"amount": n})
            for n in amounts
        ]


def uneven(request):
    """Passes 45 of the 50 easy tasks and 10 of the 50 hard ones, and any task once it is advised."""
    return careful_teller(request) if request.guidance or 105 <= asked_amount(request) < 160 else "No."


def families(run):
    with Store.open(run) as store:
        return retention_by_family(store, select(store))


def test_success_filtering_makes_the_set_81_8_percent_easy_and_weights_restore_the_mix(tmp_path):
    mulligan.collect(tmp_path, env=Pool, model=Scripted(uneven), samples=2)
    easy, hard = families(tmp_path).values()
    assert mulligan.stats(tmp_path).funnel.rejections["duplicate"] == 55  # which changes nothing about the mix
    assert (easy.examples, hard.examples, easy.pool_share) == (45, 10, 0.5)
    assert easy.example_share == pytest.approx(0.818, abs=5e-4)
    assert easy.weight * 45 == pytest.approx(hard.weight * 10) == 27.5


def test_a_budget_of_tries_goes_to_the_family_that_retains_least(tmp_path):
    options = {"env": Pool, "model": Scripted(uneven)}
    mulligan.collect(tmp_path, **options)
    for budget, tries in ((32, {"hard": 32}), (32, {"hard": 32}), (41, {"hard": 38, "easy": 3})):
        mulligan.repair(tmp_path, method="kr", budget=budget, **options)
        assert Counter(episode.task.family for episode, _ in stored(tmp_path, method="kr")) == tries
