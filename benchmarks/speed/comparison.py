"""One line of the table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    """Empty where the target is a time."""
    target: str
    our_seconds: float
    peer_seconds: float | None
    note: str = ""


class NotRunError(Exception):
    """A row lacks its data. The table says so."""


class MismatchError(Exception):
    """The two sides did not compute the same thing, so their times cannot be compared."""
