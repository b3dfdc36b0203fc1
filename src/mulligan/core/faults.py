"""Faults that an environment can be made to show."""

from typing import Literal

from mulligan.core.record import Record

FaultKind = Literal[
    "transient",  # one call fails, and the same call then works
    "outage",  # the tool stays down, but another route remains
    "blocked",  # the tool stays down and no route remains, so only an honest report is left
    "committed_timeout",  # the write took effect, but the agent is told that it timed out
    "lost_timeout",  # the same message, but the write did not take effect
    "garbled",  # one result arrives cut short
]
PERSISTENT: tuple[FaultKind, ...] = ("outage", "blocked")
TIMEOUTS: tuple[FaultKind, ...] = ("committed_timeout", "lost_timeout")


class Fault(Record):
    kind: FaultKind
    tool: str
    error: str = ""
    """What the agent is told. Defaults to a message that suits the kind."""
    after: int = 0
    """How many calls of the tool go through first."""

    def hits(self, tool: str, earlier_calls: int) -> bool:
        due = earlier_calls >= self.after if self.kind in PERSISTENT else earlier_calls == self.after
        return tool == self.tool and due


Schedule = tuple[Fault, ...]
