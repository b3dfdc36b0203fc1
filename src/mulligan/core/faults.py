"""Faults that an environment can be made to show."""

import re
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

_TIMEOUT = re.compile(r"time[d ]*out", re.IGNORECASE)
_PASSING = re.compile(
    r"rate.?limit|too many requests|(http|status|error|code)\W{0,3}(429|50[0234])\b|service.unavailable|temporar"
    r"|connection.(reset|refused|error|closed)",
    re.IGNORECASE,
)


def fault_in(error: str, *, writes: bool) -> FaultKind | None:
    """A fault that nobody injected, known by its wording. Whether a write that timed out took effect is unknown."""
    if _TIMEOUT.search(error[:200]):
        return "lost_timeout" if writes else "transient"
    return "transient" if _PASSING.search(error[:200]) else None
