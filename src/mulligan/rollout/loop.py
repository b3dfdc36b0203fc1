"""The agent loop."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from mulligan.core.environment import Step
from mulligan.core.episode import StopReason
from mulligan.core.errors import ContextFullError, ModelError
from mulligan.core.model import Guidance, Model, Request, Sampling, Usage
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, Path, agent_view, reply
from mulligan.envs.users import next_user_turn
from mulligan.rollout.session import Session, environment_code

_MOST_USER_STEPS = 30


@dataclass(frozen=True)
class Agent:
    """A policy, its limits, and the model that plays its user."""

    model: Model
    name: str
    sampling: Sampling = field(default_factory=Sampling)
    max_turns: int = 30
    """Counted from the branch point."""
    user: Model | None = None
    side_model: Model | None = None
    """Answers the requests of a user's own loop that are not turns, if `model` is not to."""


class Conversation:
    """Drives one session, by script and then by policy."""

    def __init__(self, session: Session, task: Task, seed: int) -> None:
        self.session = session
        self.usage = Usage()
        self.user_usage = Usage()
        self._task = task
        self.seed = seed

    async def follow(self, script: Iterable[Step]) -> None:
        """Play scripted steps. A scripted user answers the agent's words, as it would a policy's."""
        for step in script:
            await self.session.play(step)
            if isinstance(step, str) and self.session.awaits_user and isinstance(self._task.user, list):
                await self._ask_user(None)

    async def retrace(self, splice: Path, agent: Agent) -> StopReason | None:
        """Execute another path's turns for as long as the same things come back. None if the episode goes on."""
        starts = [index for index, event in enumerate(splice) if event.kind == "action" and event.author != "loop"]
        for start, end in pairwise([*starts, len(splice)]):
            turn = len(self.session.path)
            await self.session.act(splice[start].message, "script")
            if stop := await self.stop_or_hand_back(agent):
                return stop
            if await self._observed(self.session.path[turn + 1 :]) != await self._observed(splice[start + 1 : end]):
                break
        return None

    async def run(
        self, agent: Agent, guidance: str, between_turns: Callable[[], Awaitable[None]] | None = None
    ) -> StopReason:
        session = self.session
        if stop := await self.stop_or_hand_back(agent):
            return stop
        advice = Guidance(text=guidance, position=len(agent_view(session.path))) if guidance else None
        for _ in range(agent.max_turns):
            seed = derive_seed(self.seed, len(session.path))
            history = tuple(message for _, message in agent_view(session.path))
            request = Request(history, session.path[0].tools, agent.sampling, seed, advice)
            try:
                completion = await agent.model.complete(request)
            except ContextFullError as error:
                if not self.usage.calls:  # the agent has not yet done anything to fail at
                    raise ModelError(str(error)) from error
                return "context_full"
            self.usage += completion.usage
            if completion.finish == "length":
                cut = completion.message.model_copy(update={"tool_calls": ()})
                session.show(Event(kind="interrupted", author="policy", message=cut))
                return "max_tokens"
            await session.act(completion.message, "policy")
            if stop := await self.stop_or_hand_back(agent):
                return stop
            if between_turns:
                await between_turns()
        return "max_turns"

    async def _observed(self, events: Path) -> list[object]:
        with environment_code():
            normalize = self.session.environment.normalize
            return [await normalize(e.message.content) if e.kind == "result" else e.message.content for e in events]

    async def stop_or_hand_back(self, agent: Agent | None) -> StopReason | None:
        if self.session.ended:
            return "ended"
        if self.session.awaits_user and not await self._ask_user(agent.user if agent else None):
            return "ended" if self.session.ended else "answered"
        return None

    async def _ask_user(self, simulator: Model | None) -> bool:
        """Whether the user replies, after any calls of their own."""
        session = self.session
        for _ in range(_MOST_USER_STEPS):
            seed = derive_seed(self.seed, len(session.path), "user")
            turn, usage = await next_user_turn(self._task, session.path, simulator, seed, session.persona)
            self.user_usage += usage
            if turn is None:
                return False
            if isinstance(turn, str):
                session.show(reply(turn))
                return True
            await session.act_as_user(turn)
            if session.ended:
                return False
        raise ModelError(f"the simulated user called tools {_MOST_USER_STEPS} times without a word")
