"""Putting a question about a trial to a model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mulligan.core.messages import Message
from mulligan.core.model import Model, Request, Sampling, Usage
from mulligan.core.record import derive_seed


@dataclass(frozen=True)
class Question:
    task: str
    trial: str
    request: str

    def __str__(self) -> str:
        return f"This was your task:\n{self.task}\n\nThis is what you did:\n{self.trial}\n\n{self.request}"


Ask = Callable[[Question], Awaitable[tuple[str, Usage]]]


def ask_model(model: Model, sampling: Sampling, seed: int) -> Ask:
    async def ask(question: Question) -> tuple[str, Usage]:
        history = (Message(role="user", content=str(question)),)
        completion = await model.complete(Request(history, (), sampling, derive_seed(seed, str(question))))
        text = completion.message.content
        if completion.finish == "length":  # half a sentence can say the opposite of the whole
            text = text[: text.rfind(". ") + 1] or text
        return text, completion.usage

    return ask
