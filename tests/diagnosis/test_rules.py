import pytest

from mulligan import Fault, Skill, call
from mulligan.core.messages import Message
from mulligan.diagnosis.divergence import Reference
from mulligan.diagnosis.rules import first_wrong_turn
from mulligan.diagnosis.skills import match_skills
from tests.support.bank import Bank
from tests.support.scripted import in_turn, play
from tests.support.shop import Shop

RIGHT, WRONG, ZERO = (call("deposit", amount=amount) for amount in (11, 12, 0))
BALANCE = call("balance")
BROKEN = Message(role="assistant", content="<tool_call>{", malformed="not JSON")


def found(turns, fault=None, reference=(RIGHT,), refused=()):
    """The number of the first wrong turn, from 0, and its cause."""
    faults = (Fault(kind=fault, tool="deposit"),) if fault else ()
    episode = play(Bank, in_turn(*turns), faults=faults, max_turns=len(turns))
    assert not episode.passed
    finding = first_wrong_turn(episode.path, Reference(reference, refused=refused))
    return finding and (finding.diagnosis.message_index // 2 - 1, finding.diagnosis.cause)


@pytest.mark.parametrize(
    ("turns", "fault", "expected"),
    [
        ([BROKEN, "Done."], None, (0, "malformed_output")),
        ([call("pay"), "Done."], None, (0, "malformed_output")),
        ([BALANCE, ZERO, "Done."], None, (1, "wrong_arguments")),
        ([BALANCE, WRONG, BALANCE, "Done."], None, (1, "wrong_arguments")),
        ([ZERO, WRONG, "Done."], None, (1, "wrong_arguments")),
        ([ZERO, RIGHT, "It holds 99."], None, (2, "answer_inconsistency")),
        ([RIGHT, BALANCE, RIGHT, "Done."], None, (2, "loop")),
        ([BALANCE, BALANCE, BALANCE], None, (1, "loop")),
        ([BALANCE, "Done."], None, (1, "wrong_plan")),
        ([RIGHT, "Sorry."], "transient", (1, "environment_fault")),
        ([RIGHT, RIGHT, "Done."], "committed_timeout", (1, "environment_fault")),
        ([RIGHT, BALANCE, "Done."], "lost_timeout", (2, "environment_fault")),
        ([RIGHT, call("wait"), WRONG, "Done."], "transient", (1, "malformed_output")),
        ([RIGHT, RIGHT, RIGHT], "outage", (1, "environment_fault")),
        ([RIGHT, RIGHT, "Sorry."], "transient", (2, "answer_inconsistency")),
    ],
)
def test_the_first_wrong_turn_and_its_cause(turns, fault, expected):
    assert found(turns, fault) == expected


def test_without_a_reference_rules_still_work_and_otherwise_nothing_is_claimed():
    assert found([ZERO, "Done."], reference=()) == (0, "wrong_arguments")
    assert found([RIGHT, "Sorry."], "transient", reference=()) == (1, "environment_fault")
    assert found([WRONG, "Done."], reference=()) is None


def test_a_refusal_that_the_reference_also_meets_is_no_mistake():
    assert found([ZERO, "Sorry."], reference=(ZERO,), refused=(ZERO,)) == (1, "answer_inconsistency")


def test_the_most_specific_skills_match_and_general_advice_is_the_last_resort():
    path = play(Shop, in_turn(call("get_stock", sku="A18"), "None.")).path
    diagnosis = first_wrong_turn(path, Reference()).diagnosis
    anything, by_error = Skill(text="any"), Skill(text="error", when="UNKNOWN_sku")
    others = [Skill(text="a", when="timeout"), Skill(text="b", cause="loop"), Skill(text="c", tool="ship")]
    assert match_skills([anything, by_error, *others], path, diagnosis) == [by_error]
    assert match_skills([anything, *others], path, diagnosis) == [anything]
    assert [skill.name for skill in match_skills(others, path, diagnosis)] == ["general-wrong_arguments"]
