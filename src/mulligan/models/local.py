"""A model that runs in this process."""

from typing import TYPE_CHECKING

from mulligan.core.messages import Message
from mulligan.core.model import Completion, Request, Usage
from mulligan.models.rendering import Renderer

if TYPE_CHECKING:
    from mulligan.models.engine import Engine


class LocalModel:
    def __init__(self, renderer: Renderer, engine: "Engine") -> None:
        self.renderer = renderer
        self.engine = engine
        self._stop_ids = renderer.stop_ids | frozenset(engine.stop_ids)

    @classmethod
    def load(cls, name: str) -> "LocalModel":
        from mulligan.models.engine import Engine  # imports torch

        return cls(Renderer.load(name), Engine.load(name))

    async def complete(self, request: Request) -> Completion:
        prompt_ids = self.renderer.prompt(request.messages(), request.tools)
        trace = await self.engine.generate(
            prompt_ids, sampling=request.sampling, seed=request.seed, stop_ids=self._stop_ids
        )
        sampled = trace.sampled_ids
        usage = Usage(calls=1, prompt_tokens=len(prompt_ids), sampled_tokens=len(sampled))
        if sampled and sampled[-1] in self._stop_ids:
            return Completion(self.renderer.parse(sampled[:-1], request.tools), "stop", usage, trace)
        return Completion(Message(role="assistant", content=self.renderer.decode(sampled)), "length", usage, trace)

    async def aclose(self) -> None:
        self.engine.close()
