"""A model that is shown another system prompt than the one its caller sends."""

from dataclasses import dataclass, replace

from mulligan.core.messages import Message
from mulligan.core.model import Completion, Model, Request
from mulligan.core.record import Record


class Prompt(Record):
    replacement: str | None = None
    patch: str = ""
    """Appended to the system prompt, or to its replacement."""
    sources_known: bool = False
    """The tasks that it was made from are on record, so that an evaluation can leave them out."""

    def applied_to(self, current: str) -> str:
        return "\n\n".join(filter(None, [current if self.replacement is None else self.replacement, self.patch]))


@dataclass(frozen=True)
class Prompted:
    """It changes each request on its way to the model, so it works under any agent loop."""

    model: Model
    prompt: Prompt

    async def complete(self, request: Request) -> Completion:
        history, guidance = request.history, request.guidance
        if not (history and history[0].role == "system"):
            history = (Message(role="system"), *history)
            guidance = guidance and guidance.model_copy(update={"position": guidance.position + 1})
        system = Message(role="system", content=self.prompt.applied_to(history[0].content))
        return await self.model.complete(replace(request, history=(system, *history[1:]), guidance=guidance))

    async def aclose(self) -> None:
        """Whoever opened the model closes it."""
