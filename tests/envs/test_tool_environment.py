import asyncio
import sqlite3
import threading
from typing import Literal

import pytest
from pydantic import BaseModel

import mulligan
from mulligan import MulliganError, Task, ToolEnvironment, call, tool
from mulligan.envs.tools import tools_of
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, contents, in_turn, play, runner_of
from tests.support.shop import Shop


class Address(BaseModel):
    city: str


class Office(Bank):
    @tool(effect="write")
    def ship(self, to: Address, speed: Literal["slow", "fast"] = "slow", items: list[int] | None = None):
        """Send a parcel.

        Args:
            to: Where it goes.
        """
        if items:
            items.clear()
        return {"city": to.city, "speed": speed}

    @tool(effect="write")
    async def close(self, ticket: int) -> str:
        """A tool may share its name with a hook."""
        return f"closed {ticket}"


def test_the_docstring_is_the_system_prompt_and_a_subclass_inherits_it():
    assert play(Shop, in_turn("no")).path[0].message.content == "You answer questions about a shop's stock."
    assert play(Office, in_turn("no")).path[0].message.content == "You move money."


def test_schemas_come_from_signatures_and_docstrings():
    assert tools_of(Shop)["get_stock"].spec.parameters == {
        "type": "object",
        "properties": {"sku": {"type": "string"}},
        "required": ["sku"],
        "additionalProperties": False,
    }
    ship = tools_of(Office)["ship"].spec
    assert ship.description == "Send a parcel."
    assert ship.parameters["properties"]["to"]["description"] == "Where it goes."
    assert ship.parameters["properties"]["speed"]["enum"] == ["slow", "fast"]
    assert list(tools_of(Office)) == ["balance", "deposit", "ship", "close"]


def test_arguments_are_parsed_and_the_log_keeps_them_as_sent():
    episode = play(Office, in_turn(call("ship", to={"city": "Zürich"}, items=[1]), call("close", ticket=4), "bye"))
    assert contents(episode)[1::2] == ['{"city": "Zürich", "speed": "slow"}', "closed 4"]
    assert episode.path[2].message.tool_calls[0].arguments["items"] == [1]


@pytest.mark.parametrize(
    ("made", "error", "said"),
    [
        (call("deposit", amount=0), "refused", "zero_amount"),
        (call("deposit", amount="many"), "invalid", "amount: Input should be a valid integer"),
        (call("deposit"), "invalid", "amount: Missing required"),
        (call("deposit", amount=1, self=2), "invalid", "self: Unexpected keyword"),
        (call("verify", answer="Done"), "invalid", "no tool named 'verify'"),
    ],
)
def test_the_agent_sees_what_was_wrong_with_its_call(made, error, said):
    result = play(Bank, in_turn(made, "Sorry.")).path[3]
    assert result.error == error
    assert said in result.message.content


def test_a_tool_must_declare_its_effect():
    with pytest.raises(MulliganError, match="declare its effect"):
        tool(lambda self: 1)


def test_an_external_tool_needs_a_stand_in_or_leave():
    sent = []

    class Mailer(Bank):
        @tool(effect="external")
        def mail(self, to: str):
            sent.append(to)

    class Rehearsal(Bank):
        @tool(effect="external", stand_in=lambda self, to: f"pretended {to}")
        def mail(self, to: str):
            sent.append(to)

    model = in_turn(call("mail", to="Ada"), "Done.")
    with pytest.raises(MulliganError, match="mail would change the world"):
        play(Mailer, model)
    assert contents(play(Rehearsal, model))[1] == "pretended Ada"
    assert sent == []
    play(runner_of(Mailer, allow_external=True), model)
    assert sent == ["Ada"]


def test_episodes_do_not_share_a_tasks_data():
    class Aliasing(Bank):
        @classmethod
        def tasks(cls, split):
            return [Task(id=split, prompt=f"Deposit 5 to {split}.", data={"amount": 5, "entries": []})]

        def __init__(self, task):
            self.task, self.entries = task, task.data["entries"]

    runner = runner_of(Aliasing)
    assert [play(runner, Scripted(careful_teller)).passed for _ in range(2)] == [True, True]


def test_a_sqlite_connection_works_and_branches_by_replay():
    class Ledger(Bank):
        def __init__(self, task):
            super().__init__(task)
            self.db = sqlite3.connect(":memory:")

        def verify(self, answer):
            return self.db.execute("SELECT 1").fetchone() == (1,) and super().verify(answer)

    runner = runner_of(Ledger)
    first = play(runner, Scripted(careful_teller))
    assert [play(runner, Scripted(careful_teller), history=first.path[:4]).passed for _ in range(2)] == [True, True]


def test_a_slow_tool_stalls_no_other_episode(tmp_path):
    everyone = threading.Barrier(6, timeout=20)

    class Slow(Bank):
        def deposit(self, amount: int) -> str:
            everyone.wait()
            return super().deposit(amount)

    assert mulligan.collect(tmp_path, env=Slow, model=Scripted(careful_teller)).passed == 6


def test_async_hooks_run_and_close_follows_a_crash():
    log = []

    class Hooks(Bank):
        async def setup(self):
            await asyncio.sleep(0)
            log.append("setup")

        async def close(self):
            log.append("close")

        async def verify(self, answer, episode):
            log.append([made.name for made in episode.calls])
            raise KeyError("gone")

    verdict = play(Hooks, Scripted(careful_teller)).verdict
    assert log == ["setup", ["deposit"], "close"]
    assert (verdict.outcome, verdict.score) == ("unscored", None)
    assert "KeyError: 'gone' (test_tool_environment.py, line" in verdict.error


@pytest.mark.parametrize(
    ("score", "outcome"),
    [(0.8, "passed"), (0.7, "failed"), (None, "unscored"), (7, "unscored"), (float("nan"), "unscored")],
)
def test_a_score_is_held_against_the_pass_mark(score, outcome):
    class Graded(Bank):
        pass_mark = 0.8

        def verify(self, answer):
            return score

    assert play(Graded, in_turn("Done.")).verdict.outcome == outcome


def test_tasks_are_matched_by_content_and_dev_is_a_share_of_train():
    class Overlapping(Bank):
        @classmethod
        def tasks(cls, split):
            numbers = range(100) if split == "train" else range(90, 110)
            return [Task(id=f"{split}{n}", prompt=f"Deposit {n}.", family=split) for n in numbers]

    factory = runner_of(Overlapping).factory
    assert len(factory.tasks("train")) == 90
    train, dev = ({task.id for task in factory.tasks(split, 0.3)} for split in ("train", "dev"))
    assert len(train | dev) == len(train) + len(dev) == 90
    assert 15 < len(dev) < 40


def test_an_incomplete_class_is_told_what_it_lacks():
    class Bare(ToolEnvironment):
        pass

    with pytest.raises(MulliganError, match=r"give it tasks\(\) and verify\(\)"):
        runner_of(Bare)


def test_an_iterator_in_the_state_is_left_alone():
    class Numbered(Bank):
        def __init__(self, task):
            super().__init__(task)
            self.ids, self.tags = iter([1, 2]), {"a", "b"}

        def verify(self, answer):
            return next(self.ids) == 1

    assert play(Numbered, in_turn("Done.")).passed


@pytest.mark.parametrize("error", [StopIteration, SystemExit])
def test_a_tool_that_stops_or_exits_costs_only_its_episode(error):
    class Abrupt(Bank):
        def balance(self) -> int:
            raise error

    assert play(Abrupt, in_turn(call("balance"))).verdict.stop_reason == "environment_error"


def test_an_edit_in_a_notebook_gives_the_environment_another_identity():
    def identity(words):
        cell = {"Bank": Bank, "__name__": "notebook"}
        exec(f"class Edited(Bank):\n def verify(self, answer): return any(w in answer for w in {words})", cell)
        return runner_of(cell["Edited"]).factory.identity

    assert identity(("no", "ok")) == identity(("no", "ok")) != identity(("yes", "ok"))
