import sqlite3
import time
from contextlib import closing
from uuid import uuid4

import pytest

import mulligan
from mulligan import call
from mulligan.envs.state.sqlite import SQLite
from mulligan.pipeline.checks import reference
from tests.support.bank import Bank, ReplayedBank

SHARED = []


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    SHARED.clear()
    monkeypatch.setattr(reference, "_CLOCK_TICK", 0)


class PassesAnything(Bank):
    def verify(self, answer):
        return True


class TakesTheAgentsWord(Bank):
    def verify(self, answer):
        return "Done" in answer


class WrongReference(Bank):
    def reference(self):
        return [("deposit", {"amount": 1}), "Done."]


class Reading(Bank):
    def reference(self):
        return [call("balance"), *super().reference()]


class ReadThatWrites(Reading):
    def balance(self) -> int:
        self.entries.append(0)
        return 0


class HiddenReadThatWrites(Reading):
    """As on a server, its state cannot be seen, but is reset for each episode."""

    def setup(self):
        SHARED.clear()

    def balance(self) -> int:
        SHARED.append(1)
        return len(SHARED)


class LeaksToReads(Reading):
    def balance(self) -> int:
        return len(SHARED)

    def deposit(self, amount: int) -> str:
        SHARED.append(amount)
        return super().deposit(amount)


class LeaksToTheVerifier(Bank):
    def deposit(self, amount: int) -> str:
        SHARED.append(amount)
        return "ok"

    def verify(self, answer):
        return self.task.data["amount"] in SHARED


class Receipts(Bank):
    def deposit(self, amount: int):
        return {"status": super().deposit(amount), "receipt": {"id": uuid4().hex}}


class HiddenClocks(Receipts, Reading):
    def setup(self):
        self.opened = time.time_ns()

    def balance(self):
        return f"{super().balance()} receipt at {time.time_ns()}"

    def normalize(self, result):
        return result.partition("receipt")[0]


class PartialSnapshot(Reading):
    def snapshot(self):
        return {}

    def restore(self, snapshot):
        pass


class Crashes(Bank):
    def deposit(self, amount: int) -> str:
        raise KeyError(amount)


class OneSplit(Bank):
    @classmethod
    def tasks(cls, split):
        return Bank.tasks("train")


@pytest.mark.parametrize(
    ("env", "checks"),
    [
        (Bank, set()),
        (ReplayedBank, set()),
        (PassesAnything, {"verifier"}),
        (TakesTheAgentsWord, {"verifier"}),
        (WrongReference, {"reference"}),
        (ReadThatWrites, {"effect"}),
        (HiddenReadThatWrites, {"effect"}),
        (LeaksToReads, {"leak"}),
        (LeaksToTheVerifier, {"leak"}),
        (Receipts, {"replay"}),
        (HiddenClocks, set()),
        (PartialSnapshot, {"copy"}),
        (Crashes, {"crash"}),
        (OneSplit, {"tasks"}),
    ],
)
def test_each_flaw_is_named(env, checks):
    assert {problem.check for problem in mulligan.check_env(env, tasks=2).problems} == checks


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (Receipts, "deposit(amount=11).receipt.id was '"),
        (ReadThatWrites, "balance() changes the state: state.entries was [] and is [0]"),
        (LeaksToReads, "balance() was 0 and is 1"),
    ],
)
def test_a_finding_names_the_field(env, said):
    assert said in mulligan.check_env(env, tasks=1).problems[0].detail


@pytest.mark.parametrize(("flaw", "checks"), [("", set()), ("read", {"effect"}), ("original", {"original"})])
def test_a_database_is_checked_like_any_state(tmp_path, flaw, checks):
    def log_to(connection):
        with connection:
            connection.execute("INSERT INTO log VALUES (1)")

    class Stored(Reading):
        db = SQLite(tmp_path / "bank.db")

        def balance(self) -> int:
            if flaw == "read":
                log_to(self.db)
            return super().balance()

        def deposit(self, amount: int) -> str:
            log_to(original if flaw == "original" else self.db)
            return super().deposit(amount)

    with closing(sqlite3.connect(tmp_path / "bank.db", check_same_thread=False)) as original:
        original.execute("CREATE TABLE log (n)")
        assert {problem.check for problem in mulligan.check_env(Stored, tasks=1).problems} == checks
