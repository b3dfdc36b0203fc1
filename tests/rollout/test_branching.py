import asyncio
import itertools
import json
import re
import uuid

import pytest

import mulligan
from mulligan import ToolError, call, tool
from mulligan.core.errors import ReplayError
from tests.support.bank import Bank
from tests.support.scripted import Scripted, contents, in_turn, play, runner_of

MODEL = in_turn(call("deposit", amount=11), call("balance"), "Done.")


def counting(base):
    class Counting(base):
        runs = 0

        def deposit(self, amount: int) -> str:
            Counting.runs += 1
            return super().deposit(amount)

    return Counting


class Closing(Bank):
    def close(self):
        self.entries.clear()


class Snapshotting(Closing):
    def snapshot(self):
        return self.entries

    def restore(self, snapshot):
        self.entries = snapshot


@pytest.mark.parametrize(("base", "replays"), [(Bank, 1), (Snapshotting, 1), (Closing, 3)])
def test_an_environment_is_copied_if_it_can_be_and_replayed_if_not(base, replays):
    env = counting(base)
    runner = runner_of(env)
    first = play(runner, MODEL)
    branches = [play(runner, MODEL, history=first.path[:4]) for _ in range(3)]
    assert all(branch.path == first.path and branch.state == first.state for branch in branches)
    assert env.runs == 1 + replays


def test_branches_never_share_state():
    runner = runner_of(Bank)
    history = play(runner, MODEL).path[:4]
    model = in_turn(None, call("deposit", amount=5), call("balance"), "Done.")
    assert [contents(play(runner, model, history=history))[-2] for _ in range(3)] == ["16"] * 3


def test_a_replay_that_differs_is_unscored_unless_normalize_hides_the_difference():
    serial = itertools.count()

    class Receipts(Bank):
        @tool(effect="read")
        def receipt(self):
            return f"receipt #{next(serial)}"

    class Normalized(Receipts):
        def normalize(self, result):
            return re.sub(r"#\d+", "#", result)

    model = in_turn(call("receipt"), call("deposit", amount=11), "Done.")
    history = play(Receipts, model).path[:4]
    verdict = play(Receipts, model, history=history).verdict
    assert (verdict.outcome, verdict.stop_reason) == ("unscored", "replay_differs")
    assert verdict.error == "message 3 was 'receipt #0', but replay gave 'receipt #1'"
    branch = play(Normalized, model, history=history)
    assert branch.passed and branch.path[:4] == history


def test_replay_catches_a_result_left_attached_to_a_changed_call():
    runner = runner_of(Bank)
    good, bad = play(runner, MODEL), play(runner, in_turn(call("deposit", amount=0), "Done."))
    spliced = good.model_copy(update={"path": good.path[:3] + bad.path[3:4] + good.path[4:]})
    asyncio.run(runner.replay(good))
    with pytest.raises(ReplayError, match="message 3"):
        asyncio.run(runner.replay(spliced))
    with pytest.raises(ReplayError, match="passed, but its replay failed"):
        asyncio.run(runner.replay(bad.model_copy(update={"verdict": good.verdict})))


def test_a_random_id_from_the_history_still_works_after_a_replay(tmp_path):
    class Tickets(Bank):
        @tool(effect="write")
        def open_ticket(self) -> dict:
            self.ticket = str(uuid.uuid4())
            return {"id": self.ticket}

        @tool(effect="write")
        def close_ticket(self, id: str) -> str:
            if id != self.ticket:
                raise ToolError("unknown")
            self.entries.append(id)
            return f"closed {id}"

        def normalize(self, result):
            return re.sub(r"[\w-]{36}", "ID", result)

        def verify(self, answer):
            return bool(self.entries) and self.ticket in answer

        def reference(self):
            return []

    def policy(request):
        results = [message.content for message in request.history if message.role == "tool"]
        if not results:
            return call("open_ticket")
        if results[-1].startswith("closed"):
            return results[-1]
        return call("close_ticket", id=json.loads(results[0])["id"]) if request.history[-1].role == "user" else "No."

    options = {"env": Tickets, "model": Scripted(policy)}
    mulligan.collect(tmp_path, tasks=1, **options)
    assert mulligan.repair(tmp_path, method="ur", keep=2, **options).examples == 2
    assert mulligan.audit(tmp_path, env=Tickets).violations == []
