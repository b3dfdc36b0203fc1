import pytest

import mulligan
from mulligan import call
from tests.support.bank import Bank, ReplayedBank

SHARED = []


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


class LeaksState(Reading):
    def balance(self) -> int:
        SHARED.append(1)
        return len(SHARED)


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
        (LeaksState, {"replay"}),
        (PartialSnapshot, {"copy"}),
        (Crashes, {"crash"}),
        (OneSplit, {"tasks"}),
    ],
)
def test_each_flaw_is_named(env, checks):
    assert {problem.check for problem in mulligan.check_env(env, tasks=2).problems} == checks
