"""The protocol that every model back end implements."""

from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import Field

from mulligan.core.messages import Message, ToolSpec
from mulligan.core.record import Record


class Sampling(Record):
    temperature: float = Field(default=1.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    max_tokens: int = Field(default=2048, gt=0)


class Guidance(Record):
    """Private advice. It is not a message, so it cannot be stored as context."""

    text: str
    position: int
    """How many messages of the history come before it."""


@dataclass(frozen=True)
class Request:
    history: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    sampling: Sampling
    seed: int
    guidance: Guidance | None = None

    def messages(self) -> list[Message]:
        """What the model is shown: the history, with any guidance as the user's words."""
        if self.guidance is None:
            return list(self.history)
        *before, last = self.history[: self.guidance.position]
        if last.role == "user":  # many templates refuse two user turns in a row
            advice = [Message(role="user", content=f"{last.content}\n\n{self.guidance.text}")]
        else:
            advice = [last, Message(role="user", content=self.guidance.text)]
        return [*before, *advice, *self.history[self.guidance.position :]]


class Usage(Record):
    calls: int = 0
    prompt_tokens: int = 0
    sampled_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.sampled_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            sampled_tokens=self.sampled_tokens + other.sampled_tokens,
        )


@dataclass(frozen=True)
class TokenTrace:
    """Exactly what the embedded engine read and sampled."""

    prompt_ids: tuple[int, ...]
    sampled_ids: tuple[int, ...]
    """Ends with the stop token, unless the length limit came first."""
    logprobs: tuple[float, ...]
    """One for each sampled id, at the sampling temperature (at 1 for greedy sampling)."""
    weights_version: int


@dataclass(frozen=True)
class Completion:
    message: Message
    finish: Literal["stop", "length"]
    usage: Usage
    tokens: TokenTrace | None = None


class Model(Protocol):
    async def complete(self, request: Request) -> Completion:
        """One assistant turn. Raises `ModelError` for an outage, and `MulliganError` for what the user must fix."""
        ...

    async def aclose(self) -> None: ...
