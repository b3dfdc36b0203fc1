import asyncio

import pytest

from mulligan import Fault, call
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import contents, in_turn, play, runner_of

DEPOSIT, BALANCE = call("deposit", amount=11), call("balance")


@pytest.mark.parametrize(
    ("kind", "results"),
    [
        ("transient", ["Error: rate_limited", "ok", "11"]),
        ("outage", ["Error: service_down", "Error: service_down", "0"]),
        ("blocked", ["Error: permission_denied", "Error: permission_denied", "0"]),
        ("committed_timeout", ["Error: timeout", "ok", "22"]),
        ("lost_timeout", ["Error: timeout", "ok", "11"]),
        ("garbled", ["o\ufffd\ufffd", "ok", "22"]),
    ],
)
def test_each_kind_answers_a_blind_retry_in_its_own_way(kind, results):
    episode = play(Bank, in_turn(DEPOSIT, DEPOSIT, BALANCE, "Done."), faults=(Fault(kind=kind, tool="deposit"),))
    assert contents(episode)[1::2] == results
    assert episode.path[3].fault == kind


def test_a_refused_write_is_not_reported_as_committed():
    faults = (Fault(kind="committed_timeout", tool="deposit"),)
    result = play(Bank, in_turn(call("deposit", amount=0), "Sorry."), faults=faults).path[3]
    assert (result.error, result.fault) == ("refused", None)


@pytest.mark.parametrize("env", [Bank, ReplayedBank])
def test_call_counts_are_state_that_a_branch_restores(env):
    runner, faults = runner_of(env), (Fault(kind="transient", tool="balance", after=1),)
    model = in_turn(BALANCE, BALANCE, BALANCE, "Done.")
    first = play(runner, model, faults=faults)
    assert contents(first)[1::2] == ["0", "Error: rate_limited", "0"]
    for cut in (4, 4, 6, 6):
        assert play(runner, model, faults=faults, history=first.path[:cut]).path == first.path


def test_a_schedule_follows_its_seed_and_never_makes_an_unknown_task_impossible():
    runner = runner_of(Bank)
    briefing = asyncio.run(runner.brief(runner.factory.tasks("train")[0]))
    schedules = [briefing.schedule(seed) for seed in range(50)]
    assert schedules == [briefing.schedule(seed) for seed in range(50)]
    assert {(fault.tool, fault.kind) for (fault,) in schedules} == {
        ("deposit", kind) for kind in ("transient", "committed_timeout", "lost_timeout")
    }


def test_a_call_outside_the_schema_does_not_use_up_a_fault():
    episode = play(Bank, in_turn(call("deposit"), DEPOSIT, "No."), faults=(Fault(kind="transient", tool="deposit"),))
    assert [event.error for event in episode.path if event.kind == "result"] == ["invalid", "fault"]
