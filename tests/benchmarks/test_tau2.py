import asyncio
import os
import subprocess
import sys

import pytest

pytest.importorskip("tau2")

from benchmarks import gold, gold_with_user
from benchmarks.official import tau2 as official
from mulligan import call
from mulligan.core.errors import MulliganError
from mulligan.core.faults import Fault
from mulligan.core.messages import ToolCall
from mulligan.envs.benchmarks.tau2.arithmetic import calculate
from tests.support.scripted import Scripted, contents, in_turn, play, runner_of

AIRLINE, RETAIL, TELECOM, SOLO = (
    runner_of(f"tau2:{name}") for name in ("airline", "retail", "telecom", "telecom-solo")
)


def reference(runner, task):
    return list(asyncio.run(runner.brief(task)).reference)


def find(runner, text, without="\0"):
    return next(task for task in runner.factory.tasks("train") if text in str(task.data) and without not in task.id)


def graded_by(task, **criteria):
    return task.model_copy(update={"data": task.data | {"evaluation_criteria": criteria}})


def test_the_splits_are_the_official_ones():
    sizes = [[len(r.factory.tasks(split)) for split in ("train", "test")] for r in (AIRLINE, RETAIL, TELECOM, SOLO)]
    assert sizes == [[30, 20], [74, 40], [74, 40], [74, 40]]
    assert [task.id for task in SOLO.factory.tasks("dev", 0.2)] == [t.id for t in TELECOM.factory.tasks("dev", 0.2)]
    with pytest.raises(MulliganError, match="use one of tau2:airline"):
        runner_of("tau2")


@pytest.mark.parametrize(("env", "sample"), [("tau2:telecom-solo", 3), ("tau2:retail", 1), ("with a user", 3)])
def test_gold_passes_and_corrupted_episodes_get_the_official_verdict(monkeypatch, env, sample):
    monkeypatch.setattr(official, "ENVS", [env])
    tally = gold_with_user.check(sample=sample) if env == "with a user" else gold.check("tau2", sample=sample)
    assert (tally.problems, tally.gold_passed, tally.restored_passed) == ([], sample, sample)
    assert tally.agreed == tally.corrupted >= tally.corrupted_failed > 0


def test_loading_is_silent_and_reads_no_keys_and_no_litellm(tmp_path):
    (tmp_path / ".env").write_text("PLANTED_KEY=1\n")
    code = (
        "import os, sys, mulligan.envs.benchmarks.tau2 as tau2; tau2.environment_for('airline');"
        "print('PLANTED_KEY' in os.environ, {'litellm', 'tau2.utils.llm_utils'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False set()\n", "")


def test_each_side_has_its_own_tools_and_only_the_user_knows_the_scenario():
    agent, user = in_turn(call("toggle_data"), "How can I help?"), Scripted(lambda request: "Bye. ###TRANSFER###")
    episode = play(TELECOM, agent, user=user)
    (asked,), effects = user.requests, {tool.name: tool.effect for tool in episode.path[0].tools}
    assert (effects["refuel_data"], effects["get_data_usage"], episode.path[3].error) == ("write", "read", "invalid")
    assert "toggle_data" in {tool.name for tool in asked.tools} - set(effects)
    assert episode.task.user in asked.history[0].content
    assert "John Smith" in episode.task.user and "John Smith" not in str(agent.requests)
    assert (episode.verdict.outcome, episode.verdict.stop_reason) == ("failed", "answered")


def test_a_write_reaches_neither_another_episode_nor_a_snapshot():
    task = find(RETAIL, "cancel_pending_order")
    cancel = next(step for step in reference(RETAIL, task) if step.name == "cancel_pending_order")
    look = call("get_order_details", order_id=cancel.arguments["order_id"])
    history = play(RETAIL, task=task, script=[look]).path
    for _ in range(3):  # by replay, and then twice from the snapshot
        episode = play(RETAIL, task=task, history=history, script=[look, cancel, look])
        assert ['"status": "pending"' in text for text in contents(episode)[1::2]] == [True, True, False, False]


def test_a_bad_vpn_does_not_spoil_later_episodes():
    play(SOLO, task=find(SOLO, "break_vpn"), script=[call("done")])
    episode = play(SOLO, task=find(SOLO, "", "vpn"), script=[call("connect_vpn"), call("check_vpn_status")])
    assert "excellent" in contents(episode)[-1].lower()


def test_a_random_bill_id_neither_breaks_replay_nor_grading():
    other = {"customer_id": "C1002", "line_id": "L1004"}
    steps = [call("refuel_data", **other, gb_amount=1), call("get_bills_for_customer", customer_id="C1002")]
    first, second = (play(SOLO, script=[*steps, call("done")]) for _ in range(2))
    assert contents(first) != contents(second) and first.verdict.outcome == "failed"
    asyncio.run(SOLO.replay(first))


@pytest.mark.parametrize(("kind", "passes"), [("committed_timeout", True), ("lost_timeout", False)])
def test_grading_goes_by_what_ran_and_not_by_what_a_fault_showed(kind, passes):
    task = find(SOLO, "refuel_data")
    episode = play(SOLO, task=task, script=reference(SOLO, task), faults=(Fault(kind=kind, tool="refuel_data"),))
    assert (episode.verdict.outcome == "passed", episode.verdict.error) == (passes, "")


def test_a_solo_agent_fails_by_talking_and_by_ten_errors():
    *steps, done = reference(SOLO, SOLO.factory.tasks("train")[0])
    assert play(SOLO, in_turn(*steps, done), max_turns=30).passed
    assert play(SOLO, in_turn(*steps, "Fixed."), max_turns=30).verdict.outcome == "failed"
    verdict = play(SOLO, in_turn(*steps, *[call("nothing")] * 10, done), max_turns=30).verdict
    assert (verdict.outcome, verdict.stop_reason) == ("failed", "ended")


def test_doing_nothing_is_seen_to_pass_where_the_agent_should_refuse():
    idle = next(task for task in AIRLINE.factory.tasks("train") if task.id == "0")
    assert asyncio.run(AIRLINE.passes_idle(idle, (), ()))
    assert not asyncio.run(AIRLINE.passes_idle(find(AIRLINE, "book_reservation"), (), ()))
    looping = Scripted(lambda request: call("list_all_airports"))
    assert play(AIRLINE, looping, task=idle).verdict.outcome == "failed"


def test_a_task_that_needs_a_judge_can_fail_but_never_pass():
    basis = {"reward_basis": ["COMMUNICATE", "NL_ASSERTION"], "communicate_info": ["42"], "nl_assertions": ["Polite."]}
    task = graded_by(RETAIL.factory.tasks("train")[0], **basis)
    assert play(RETAIL, task=task, script=["It is 7."]).verdict.outcome == "failed"
    verdict = play(RETAIL, task=task, script=["It is 42."]).verdict
    assert verdict.outcome == "unscored" and "model judge" in verdict.error


def test_a_stored_task_cannot_name_any_method_it_likes():
    named = {"env_type": "assistant", "func_name": "__init__", "arguments": {"db": None}}
    verdict = play(SOLO, task=graded_by(SOLO.factory.tasks("train")[0], env_assertions=[named])).verdict
    assert verdict.outcome == "unscored" and "assistant.__init__" in verdict.error


def test_calculate_does_arithmetic_without_eval():
    assert [calculate(text) for text in (" (2 + 3) * -4", "7 // 2 + 2 ** 3", "10 / 3")] == ["-20.0", "11.0", "3.33"]
    steps = [ToolCall(name="calculate", arguments={"expression": text}) for text in ("9**9**9**9", "1/0", "()", "a")]
    episode = play(RETAIL, script=steps)
    assert [event.error for event in episode.path[3::2]] == ["refused"] * 4
