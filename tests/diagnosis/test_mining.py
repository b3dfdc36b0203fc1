import json

import pytest

import mulligan
from mulligan import MulliganError, Skill, call
from mulligan.core.skills import Lift, load_skills, write_skills
from tests.support.bank import Bank
from tests.support.scripted import Scripted, asked_amount, careful_teller, careless_teller, in_turn


def miner(recovery):
    draft = {"trigger": "Before a deposit", "diagnosis": "The amount drifts", "recovery": recovery}
    return Scripted(lambda request: json.dumps(draft), "miner")


@pytest.fixture
def run(tmp_path):
    mulligan.collect(tmp_path / "run", env=Bank, model=Scripted(careless_teller))
    return tmp_path / "run"


def test_a_rule_mines_one_skill_from_many_contrasts_and_its_lift_is_measured(run, tmp_path):
    out = tmp_path / "skills.toml"
    [skill] = mulligan.skills(run, env=Bank, model=Scripted(careless_teller), out=out, lift=4).skills
    assert skill.text == "Call deposit with amount exactly as the user gave it."
    assert (skill.cause, skill.tool, skill.mined_from) == ("wrong_arguments", "deposit", 6)
    assert skill.lift == Lift(failures=4, with_skill=4, without_skill=0)
    assert load_skills(out) == [skill]
    assert mulligan.audit(run, env=Bank).violations == []
    with pytest.raises(MulliganError, match="exists"):
        mulligan.skills(run, env=Bank, out=out)


def test_a_skill_that_does_nothing_shows_no_lift(run, tmp_path):
    write_skills(tmp_path / "mine.toml", [Skill(text="Be good."), Skill(text="Never matches.", when="earthquake")])
    options = {"skills": tmp_path / "mine.toml", "out": tmp_path / "measured.toml"}
    idle, unmatched = mulligan.skills(run, env=Bank, model=Scripted(careful_teller), **options).skills
    assert (idle.lift, unmatched.lift) == (Lift(failures=6, with_skill=6, without_skill=6), None)


def test_the_response_to_a_fault_is_mined_from_another_models_success(tmp_path):
    class Limited(Bank):
        def faults(self):
            return [mulligan.Fault(kind="transient", tool="deposit", error="busy for 30 seconds")]

    def quitter(request):
        return call("deposit", amount=asked_amount(request)) if len(request.history) == 2 else "Sorry."

    for name, policy in {"weak": quitter, "strong": careful_teller}.items():
        mulligan.collect(tmp_path, env=Limited, model=Scripted(policy, name), faults=1)
    [skill] = mulligan.skills(tmp_path, out=tmp_path / "skills.toml").skills
    assert (skill.when, skill.text) == ("busy for", "When deposit fails with busy for, make the same call again.")


def test_a_models_skills_are_deduplicated_and_may_hold_no_tasks_value(run, tmp_path):
    options = {"env": Bank, "lift": 0, "out": tmp_path / "skills.toml", "overwrite": True}
    mined = mulligan.skills(run, miner_model=miner("Copy the amount"), **options)
    assert [(skill.text, skill.mined_from) for skill in mined.skills[1:]] == [
        ("Before a deposit. The amount drifts. Copy the amount.", 3)
    ]
    spoilt = mulligan.skills(run, miner_model=miner("Deposit 11, 12, 13, 14, 15 or 16"), **options)
    assert (len(spoilt.skills), spoilt.no_skill) == (1, {"holds_a_task_value": 3})


def test_a_task_that_has_become_a_test_task_feeds_no_skill(run, tmp_path):
    moved = type("Bank", (Bank,), {"tasks": classmethod(lambda cls, split: Bank.tasks("train")[split == "test" :])})
    assert mulligan.skills(run, env=moved, lift=0, out=tmp_path / "skills.toml").failures == 1


def test_a_user_who_writes_no_skills_gets_repairs_from_mined_ones(run):
    model = Scripted(careless_teller)
    assert mulligan.repair(run, env=Bank, model=model, method="sr").repaired == 6
    assert {request.guidance.text for request in model.requests} == {
        "Call deposit with amount exactly as the user gave it."
    }


def test_any_text_survives_the_skills_file(tmp_path):
    skills = [Skill(text='"""\n[[skill]] \\ é \x00', corrections={"wrong": "'''"}), Skill(text="b", when="#")]
    write_skills(tmp_path / "skills.toml", skills)
    assert load_skills(tmp_path / "skills.toml") == skills


def test_a_name_from_a_result_is_a_tasks_value_too(tmp_path):
    class Branch(Bank):
        def deposit(self, amount: int) -> dict:
            return {"status": super().deposit(amount), "city": "Lisbon"}

    mulligan.collect(tmp_path, env=Branch, model=in_turn("No."), tasks=1)
    options = {"env": Branch, "lift": 0, "out": tmp_path / "skills.toml"}
    assert mulligan.skills(tmp_path, miner_model=miner("Answer lisbon"), **options).no_skill == {
        "holds_a_task_value": 1
    }
