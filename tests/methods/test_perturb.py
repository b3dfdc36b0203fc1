import asyncio
import random

import pytest

import mulligan
from mulligan import MulliganError, Task, ToolEnvironment, ToolError, call, tool
from mulligan.methods.planting import corrupt_argument
from mulligan.pipeline.commands.repair import repair_round
from mulligan.pipeline.options import RepairOptions
from mulligan.store import Store
from tests.support.bank import Bank, ReplayedBank
from tests.support.desk import Cellar, Desk, clerk
from tests.support.scripted import Scripted, careful_teller, careless_teller, in_turn, runner_of, stored
from tests.support.server import calls, says, serve

EVERY = {"method": "perturb", "attempts": 99, "keep": 99}


def targets(run):
    """Each example's variant, with its gold turn and the episode."""
    examples = [episode for episode, review in stored(run, method="perturb") if not review.rejection]
    return [(episode.variant, episode.path[episode.branch].message, episode) for episode in examples]


def test_six_corruptions_leave_the_call_itself_alone():
    right = call("f", n=7, items=[{"id": "A17"}])
    numbers = dict(corrupt_argument(right, "n", {"maximum": 9}, random.Random(0)))
    assert numbers.keys() == {"wrong_type", "null", "empty", "out_of_range", "unknown_key", "near_miss"}
    assert numbers["out_of_range"].arguments["n"] == 10
    nested = dict(corrupt_argument(right, "items", None, random.Random(0)))
    assert nested["empty"].arguments["items"] == []
    assert nested["near_miss"].arguments["items"][0]["id"][0] == "A"
    assert right == call("f", n=7, items=[{"id": "A17"}])


@pytest.mark.parametrize("env", [Bank, ReplayedBank])
def test_a_double_write_is_undone_and_only_the_mending_is_trained(tmp_path, env):
    mulligan.collect(tmp_path, env=env, model=Scripted(careful_teller), tasks=1)
    result = mulligan.repair(tmp_path, env=env, **EVERY)
    assert (result.perturbed, result.rejections) == (1, {"nothing_to_perturb": 2})
    gold = {variant: message for variant, message, _ in targets(tmp_path)}
    assert gold["repeat"].content == "<reflect>deposit was called twice. I will undo it.</reflect>"
    assert gold["repeat"].tool_calls[0].same_as(call("deposit", amount=-11))
    assert gold["argument:null"].tool_calls[0].same_as(call("deposit", amount=11))
    assert "range" not in gold["argument:out_of_range"].content  # the bank took the amount
    for episode, review in stored(tmp_path, method="perturb"):
        assert (review.scope, review.trained[0]) == ("replayed", episode.branch)
        assert episode.path[-1].message.content == "<final>Done.</final>"
    assert mulligan.audit(tmp_path, env=env).violations == []


def test_user_turns_parallel_calls_nested_arguments_and_random_ids(tmp_path):
    mulligan.collect(tmp_path, env=Desk, model=clerk())
    result = mulligan.repair(tmp_path, env=Desk, **EVERY)
    made = {(variant, *(c.name for c in gold.tool_calls)) for variant, gold, _ in targets(tmp_path)}
    assert {("swap", "book"), ("omit", "log_in", "book"), ("repeat", "cancel")} <= made
    assert {("argument:null", "log_in", "book"), ("argument:empty", "cancel"), ("argument:null", "pay")} <= made
    assert result.rejections == {"harmless": 1, "cannot_undo": 1}  # logging in twice, and paying twice
    assert all([e.kind for e in episode.path].count("reply") == 1 for *_, episode in targets(tmp_path))
    assert mulligan.audit(tmp_path, env=Desk).violations == []


def test_moves_stand_for_calls_in_a_text_game(tmp_path):
    mulligan.collect(tmp_path, env=Cellar, model=in_turn(*Cellar.moves))
    mulligan.repair(tmp_path, env=Cellar, **EVERY)
    gold = {(variant, message.content) for variant, message, _ in targets(tmp_path)}
    assert ("omit", "<reflect>That move needs another first.</reflect>take key") in gold
    assert {variant for variant, _ in gold} == {"swap", "omit", "argument:near_miss"}
    assert mulligan.audit(tmp_path, env=Cellar).violations == []


def test_a_repeated_read_is_a_waste_but_a_free_order_is_harmless(tmp_path):
    class Two(Bank):
        @tool(effect="read")
        def rate(self) -> int:
            """The rate."""
            return 3

    mulligan.collect(tmp_path, env=Two, model=in_turn(call("rate"), call("deposit", amount=11), "Done."), tasks=1)
    result = mulligan.repair(tmp_path, env=Two, **EVERY)
    assert result.rejections == {"harmless": 2}
    assert ("repeat", "<reflect>rate was called twice.</reflect>", "deposit") in {
        (variant, gold.content, gold.tool_calls[0].name) for variant, gold, _ in targets(tmp_path)
    }


class Vault(ToolEnvironment):
    @classmethod
    def tasks(cls, split):
        return [Task(id=split, prompt=f"Open the {split} vault.", data={"code": "zx81q"})]

    @tool(effect="write")
    def unlock(self, code: str) -> str:
        """Unlock."""
        if code != "zx81q":
            raise ToolError(f"{code} is wrong")
        self.is_open = True
        return "open"

    def verify(self, answer):
        return hasattr(self, "is_open")


def test_a_value_is_not_visible_because_the_corrupted_call_holds_it(tmp_path):
    mulligan.collect(tmp_path, env=Vault, model=in_turn(call("unlock", code="zx81q"), "Open."))
    result = mulligan.repair(tmp_path, env=Vault, **EVERY)
    assert (result.examples, result.rejections["value_from_hidden_state"]) == (0, 5)


def test_a_crash_on_a_corrupted_call_is_a_named_rejection(tmp_path):
    class Brittle(Bank):
        def deposit(self, amount):
            return super().deposit(amount + 0)

    mulligan.collect(tmp_path, env=Brittle, model=Scripted(careful_teller), tasks=1)
    assert mulligan.repair(tmp_path, env=Brittle, **EVERY).rejections["crashes_tool"] == 3


def test_a_purchase_is_not_undone_by_a_negative_one(tmp_path):
    class Receipts(Bank):
        def deposit(self, amount: int):
            return {"status": super().deposit(amount), "receipt_id": "r1"}

    mulligan.collect(tmp_path, env=Receipts, model=in_turn(call("deposit", amount=11), "Done."), tasks=1)
    mulligan.repair(tmp_path, env=Receipts, **EVERY)
    assert {gold.tool_calls[0].arguments["amount"] for _, gold, _ in targets(tmp_path)} == {11}


def test_it_works_from_a_config(tmp_path):
    def teller(body):
        return says("Done.") if len(body["messages"]) > 2 else calls("deposit", amount=11)

    with serve(teller) as server:
        settings = f'run = "run"\nenv = "tests.support.bank:Bank"\nmodel = "m"\nbase_url = "{server.url}"\n'
        (config := tmp_path / "mulligan.toml").write_text(f'{settings}[repair]\nmethod = "perturb"\n[eval]\ntasks = 1')
        result = mulligan.run(config)
    assert (result.rounds[0].repaired[0].examples, result.exported.examples) == (2, 3)


def test_it_resumes_and_keeps_to_its_limits(tmp_path):
    mulligan.collect(tmp_path, env=Bank, model=Scripted(careful_teller), tasks=3)
    assert mulligan.repair(tmp_path, env=Bank, method="perturb", budget=2).examples == 2
    whole = mulligan.repair(tmp_path, env=Bank, method="perturb")
    episodes = stored(tmp_path)
    assert (whole.examples, whole.candidates) == (6, 12)
    assert mulligan.repair(tmp_path, env=Bank, method="perturb") == whole
    assert stored(tmp_path) == episodes


def test_it_works_beside_other_methods(tmp_path):
    mulligan.collect(tmp_path, env=Bank, model=Scripted(careful_teller), tasks=1)
    careless = Scripted(careless_teller, name="careless")
    mulligan.collect(tmp_path, env=Bank, model=careless, tasks=2)
    result = mulligan.repair(tmp_path, env=Bank, model=careless, method="kr,perturb")
    assert {name: funnel.examples for name, funnel in result.by_method.items()} == {"kr": 2, "perturb": 2}


def test_a_run_without_passes_is_told_what_to_do(tmp_path):
    mulligan.collect(tmp_path, env=Bank, model=Scripted(careless_teller), tasks=1)
    with pytest.raises(MulliganError, match="no verified pass"):
        mulligan.repair(tmp_path, env=Bank, method="perturb")


def test_audit_finds_a_history_that_is_not_its_sources(tmp_path):
    mulligan.collect(tmp_path, env=Desk, model=clerk())
    mulligan.repair(tmp_path, env=Desk, **EVERY)
    episode = next(episode for _, gold, episode in targets(tmp_path) if gold.tool_calls[0].name == "pay")
    other = episode.path[2].message.model_copy(update={"content": "Forged."})
    path = (*episode.path[:2], episode.path[2].model_copy(update={"message": other}), *episode.path[3:])
    with Store.open(tmp_path, "write") as store:
        store.add(episode.model_copy(update={"path": path}), store.review(episode.id))
    assert ["parent" in violation.detail for violation in mulligan.audit(tmp_path).violations] == [True]


def test_a_later_round_starts_from_its_passes_even_if_an_earlier_job_made_the_same(tmp_path):
    settings = {"env": Bank, "model": Scripted(careful_teller), "tasks": 1, "samples": 2}
    _, later = (mulligan.collect(tmp_path, seed=seed, **settings).job for seed in (0, 1))
    options = RepairOptions(env=Bank, method="perturb")
    assert asyncio.run(repair_round(tmp_path, runner_of(Bank), options, later, round=2)).perturbed == 1
    assert mulligan.repair(tmp_path, env=Bank, method="perturb").perturbed == 1
