"""Counts what a method asks of the models while it chooses a branch."""

from dataclasses import fields, replace

from mulligan.core.episode import Episode
from mulligan.core.model import Completion, Model, Request, Usage
from mulligan.methods.job import Job
from mulligan.rollout.branching import Branch, Briefing


class Tallied(Job):
    """A job as a method sees it. The episodes that a search runs are not tallied, since each stores its own usage."""

    def __init__(self, job: Job) -> None:
        super().__init__(**{field.name: getattr(job, field.name) for field in fields(job)})
        self.usage = Usage()
        self._job = job
        if agent := job.agent:
            self.agent = replace(
                agent, model=_Counted(agent.model, self), user=agent.user and _Counted(agent.user, self)
            )

    async def run(self, branch: Branch, briefing: Briefing) -> Episode:
        return await self._job.run(branch, briefing)


class _Counted:
    def __init__(self, model: Model, tally: Tallied) -> None:
        self._model, self._tally = model, tally

    async def complete(self, request: Request) -> Completion:
        reply = await self._model.complete(request)
        self._tally.usage += reply.usage
        return reply

    async def aclose(self) -> None:
        """Whoever opened the model closes it."""
