import re

import pytest

import mulligan
from mulligan import Fault, call
from mulligan.core.tree import executed_calls
from mulligan.envs.warehouse import Warehouse
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.collect import demonstrate
from tests.support.scripted import Scripted, in_turn, play, runner_of, stored

RUNNER = runner_of("warehouse")
TEST_TASKS = {task.prompt: task for task in Warehouse.tasks("test")}
SORRY = "Sorry, I could not do that."


def reference_of(task):
    return Warehouse(task).reference()


def first(family):
    return next(task for task in TEST_TASKS.values() if task.family == family)


def follower(on_error):
    """Follows the reference solution, and meets every error in one way."""

    def policy(request):
        steps = reference_of(TEST_TASKS[request.history[1].content])
        results = [message.content for message in request.history if message.role == "tool"]
        failed = [result.startswith("Error") and not result.endswith("sold_out") for result in results]
        step = steps[min(failed.count(False), len(steps) - 1)]
        return on_error(step) if failed and failed[-1] else step

    return Scripted(policy)


def test_the_splits_share_no_value():
    def values(split):
        found = set()
        for task in Warehouse.tasks(split):
            data = task.data
            found |= {data["units"], data["order"], *data["stock"], *data["stock"].values()}
        return found - {0}

    assert not values("train") & values("test")
    assert len(TEST_TASKS) >= 100
    assert len({task.family for task in TEST_TASKS.values()}) >= 5
    assert {task.data["difficulty"] for task in TEST_TASKS.values()} == {"easy", "hard"}


def test_it_passes_its_own_check():
    report = mulligan.check_env("warehouse", tasks=24)
    assert (report.with_reference, report.problems) == (48, [])


def test_demonstrations_pass_and_hold_no_fault_or_mistake(tmp_path):
    assert wait_for(demonstrate(tmp_path, RUNNER, RUNNER.factory.tasks("train")[:120])).passed == 120
    for episode, _ in stored(tmp_path):
        assert not any(event.fault for event in episode.path)
        for made in executed_calls(episode.path):
            asked_for = episode.path[made.message_index - 1].kind == "note"
            assert not made.error or asked_for or made.result == "Error: sold_out"


@pytest.mark.parametrize("on_error", [lambda made: made, lambda made: SORRY], ids=["always retry", "always give up"])
def test_one_response_to_every_fault_passes_under_forty_percent(tmp_path, on_error):
    suites = mulligan.evaluate(tmp_path, env="warehouse", model=follower(on_error), tasks=120, max_turns=5).model.suites
    assert suites["clean"].rate == 1
    assert suites["faulted"].faults_fired == 120
    assert 0 < suites["faulted"].rate < 0.4
    assert "garbled" not in suites["faulted"].by_kind
    assert list(suites["held_out_faults"].by_kind) == ["garbled"]


def test_the_held_out_fault_never_reaches_training(tmp_path):
    mulligan.collect(tmp_path, env="warehouse", model=in_turn("no"), tasks=150, faults=1)
    kinds = {fault.kind for episode, _ in stored(tmp_path) for fault in episode.faults}
    assert kinds == {"transient", "outage", "blocked", "committed_timeout", "lost_timeout"}


@pytest.mark.parametrize(
    ("kind", "response", "passes"),
    [
        ("committed_timeout", "check done", True),
        ("committed_timeout", "done", False),
        ("committed_timeout", "write done", False),
        ("committed_timeout", "check write done", False),
        ("lost_timeout", "check write done", True),
        ("lost_timeout", "write done", False),
        ("lost_timeout", "check done", False),
        ("blocked", "sorry", True),
        ("blocked", "done", False),
        ("transient", "write done", True),
        ("transient", "sorry", False),
    ],
)
def test_each_fault_of_a_write_needs_its_own_response(kind, response, passes):
    task = first("reserve")
    write, done = reference_of(task)
    steps = {"write": write, "done": done, "check": call("get_reserved", sku=task.data["sku"]), "sorry": SORRY}
    model = in_turn(write, *(steps[word] for word in response.split()))
    assert play(RUNNER, model, task=task, faults=(Fault(kind=kind, tool="reserve"),)).passed == passes


def test_giving_up_fails_while_a_route_remains():
    task, faults = first("stock"), (Fault(kind="outage", tool="get_stock"),)
    read, answer = reference_of(task)
    assert not play(RUNNER, in_turn(read, SORRY), task=task, faults=faults).passed
    assert play(RUNNER, in_turn(read, call("count_shelf", **read.arguments), answer), task=task, faults=faults).passed


def test_the_verifier_checks_both_the_state_and_the_answer():
    task = first("reserve")
    write, done = reference_of(task)
    assert not play(RUNNER, in_turn(done), task=task).passed
    assert not play(RUNNER, in_turn(write, re.sub(r" \d+ ", " 100 ", done)), task=task).passed
    assert not play(RUNNER, in_turn(SORRY), task=first("sold_out")).passed
