"""Puts into a loop's requests what the loop has no way to be told, such as a correction in the middle of its work."""

from dataclasses import dataclass, replace

from mulligan.core.contexts import Context
from mulligan.core.messages import Message


@dataclass(frozen=True)
class Anchor:
    """The end of one request, to be found again in later ones, which the loop may have trimmed or rewritten."""

    last: Message
    length: int

    @classmethod
    def after(cls, context: Context) -> "Anchor":
        return cls(context.messages[-1], len(context.messages))

    def position(self, context: Context) -> int | None:
        """How many messages come before it."""
        id = self.last.tool_call_id
        found = [
            n for n, seen in enumerate(context.messages, 1) if (seen.tool_call_id == id if id else seen == self.last)
        ]
        return min(found, key=lambda n: abs(n - self.length), default=None)


class Insertions:
    def __init__(self) -> None:
        self._inserted: list[tuple[Anchor, Message]] = []

    def add(self, message: Message, request: Context) -> None:
        self._inserted.append((Anchor.after(self.applied(request)), message))

    def applied(self, request: Context) -> Context:
        """When the loop trims away the message that an insertion follows, the insertion goes too."""
        for anchor, message in self._inserted:
            if (at := anchor.position(request)) is not None:
                request = replace(request, messages=(*request.messages[:at], message, *request.messages[at:]))
        return request
