import asyncio

import pytest

import mulligan
from mulligan.core.errors import ModelError
from mulligan.evaluation.rates import Rate, paired_change
from tests.support.bank import Bank
from tests.support.scripted import Scripted, asked_amount, careful_teller, careless_teller, stored


class ManyTasks(Bank):
    @classmethod
    def tasks(cls, split):
        amounts = range(100, 110) if split == "train" else range(200, 240)
        return [mulligan.Task(id=n, prompt=f"Deposit {n}.", data={"amount": n}) for n in amounts]


def test_wilson_interval_of_a_known_case():
    rate = Rate.of(["passed"] * 8 + ["failed"] * 2 + ["unscored"] * 5)
    assert (rate.planned, rate.scored, rate.rate) == (15, 10, 0.8)
    assert rate.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert Rate.of(["unscored"]).rate is None


def test_a_change_is_paired_by_task():
    before = {str(n): "passed" if n < 50 else "failed" for n in range(100)} | {"lost": "unscored"}
    after = {str(n): "passed" if n < 60 else "failed" for n in range(100)} | {"lost": "passed"}
    change = paired_change(before, after)
    assert (change.pairs, change.difference) == (100, 0.1)
    assert change.interval == pytest.approx((0.04, 0.16), abs=0.011)


def test_every_model_recovers_from_the_same_frozen_histories(tmp_path):
    old, new = Scripted(careless_teller, "old"), Scripted(careful_teller, "new")
    result = mulligan.evaluate(tmp_path, env=ManyTasks, model=new, baseline=old)
    mulligan.evaluate(tmp_path, env=ManyTasks, model=Scripted(lambda request: "No.", "later"), seed=3)
    starts = {}
    for episode, review in stored(tmp_path, method="eval-recovery"):
        assert review is None
        starts.setdefault(episode.model, {})[episode.task.id] = episode.path[: episode.branch]
    assert len(starts["old"]) == 40
    assert starts["old"] == starts["new"] == starts["later"]
    kinds = set(result.model.suites["recovery"].by_kind)
    assert kinds >= {"own_mistake", "wrong_value, damaging", "repeated_write, damaging", "missing_argument"}
    assert result.change["clean"].difference == 1
    assert mulligan.stats(tmp_path).funnel.candidates == 0


def test_an_outage_lowers_coverage_and_not_the_rate(tmp_path):
    def flaky(request):
        if asked_amount(request) == 21:
            raise ModelError("down")
        return careful_teller(request)

    suites = mulligan.evaluate(tmp_path, env=Bank, model=Scripted(flaky)).model.suites
    assert {(suites[name].planned, suites[name].scored, suites[name].rate) for name in ("clean", "recovery")} == {
        (6, 5, 1)
    }


def test_commands_work_inside_a_running_event_loop(tmp_path):
    async def notebook_cell():
        return mulligan.collect(tmp_path, env=Bank, model=Scripted(careful_teller))

    assert asyncio.run(notebook_cell()).passed == 6


def test_a_planted_mistake_that_does_no_harm_is_neither_a_history_nor_an_example(tmp_path):
    class Idempotent(ManyTasks):
        def verify(self, answer):
            return self.entries[-1:] == [self.task.data["amount"]]

    options = {"env": Idempotent, "model": Scripted(lambda request: "I give up.")}
    recovery = mulligan.evaluate(tmp_path, **options).model.suites["recovery"]
    assert (recovery.scored, recovery.passed) == (40, 0)
    assert mulligan.collect(tmp_path, mistakes=1, **options).passed
    assert mulligan.stats(tmp_path).funnel.examples == 0


def test_two_models_under_one_name_are_not_compared(tmp_path):
    with pytest.raises(mulligan.MulliganError, match="both models are called"):
        mulligan.evaluate(tmp_path, env=Bank, model=Scripted(careful_teller), baseline=Scripted(careless_teller))


def test_a_task_that_was_evaluated_as_dev_feeds_no_example(tmp_path):
    options = {"env": ManyTasks, "model": Scripted(careful_teller)}
    mulligan.collect(tmp_path, **options)
    dev = mulligan.evaluate(tmp_path, split="dev", dev_share=0.5, **options).tasks
    assert mulligan.stats(tmp_path).funnel.rejections == {"held_out_task": dev}
