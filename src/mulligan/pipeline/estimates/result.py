"""The result of a dry run."""

from dataclasses import dataclass

from mulligan.core.model import Usage
from mulligan.core.record import Record


@dataclass(frozen=True)
class Span:
    """A quantity that is not known yet."""

    expected: float = 0
    at_most: float = 0

    @classmethod
    def of(cls, known: float) -> "Span":
        return cls(known, known)

    def __add__(self, other: "Span") -> "Span":
        return Span(self.expected + other.expected, self.at_most + other.at_most)

    def __mul__(self, other: "Span") -> "Span":
        return Span(self.expected * other.expected, self.at_most * other.at_most)

    def capped(self, most: float) -> "Span":
        return Span(min(self.expected, most), min(self.at_most, most))

    def less(self, done: float) -> "Span":
        return Span(max(self.expected - done, 0), max(self.at_most - done, 0))


class Outlay(Usage):
    cost: float | None = None
    """None unless every model that would be called has a price. The embedded engine is free."""


class Line(Record):
    stage: str
    role: str
    model: str
    expected: Outlay
    at_most: Outlay


class Recipient(Record):
    """An endpoint that would be sent transcripts."""

    address: str
    roles: list[str]
    sent_key: bool


class Estimate(Record):
    expected: Outlay
    at_most: Outlay
    lines: list[Line]
    endpoints: list[Recipient]
    basis: list[str]
    """What the figures rest on."""
