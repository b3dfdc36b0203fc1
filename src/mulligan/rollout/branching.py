"""The one operation behind every method: restore a node, play a script, let a policy go on, ask the verifier."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from mulligan.core.environment import Step
from mulligan.core.episode import Episode, Origin, StopReason, Verdict
from mulligan.core.errors import EnvError, ModelError, ReplayError
from mulligan.core.faults import Fault, Schedule
from mulligan.core.messages import ToolCall, ToolSpec
from mulligan.core.model import Usage
from mulligan.core.record import as_text, digest, storable
from mulligan.core.tasks import Task
from mulligan.core.tree import Path
from mulligan.envs.faults import draw_schedule, generic_faults
from mulligan.envs.loading import EnvironmentFactory
from mulligan.models.fleet.trees import working_on
from mulligan.rollout.loop import Agent, Conversation
from mulligan.rollout.own_agent.asks import AgentError
from mulligan.rollout.own_agent.driving import Driver
from mulligan.rollout.own_agent.following import Follower
from mulligan.rollout.own_agent.loading import OwnLoop
from mulligan.rollout.session import Session, Snapshot, environment_code, open_session

_KEPT = 256
"""Of snapshots, and of briefings."""
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Branch:
    origin: Origin
    history: Path = ()
    """The events to restore. With none, the branch starts at the task."""
    context: Sequence[Step] = ()
    """Played before the branch point."""
    script: Sequence[Step] = ()
    """Played after the branch point, and so trained on."""
    guidance: str = ""
    """Shown to the policy alone, at the branch point."""
    splice: Path = ()
    """Part of another path. Its turns are executed after the script, and the policy goes on once a result differs."""
    snapshots: dict[str, Snapshot] | None = None
    """A search's own cache. The state after each of the policy's turns is left in it, for later branches."""
    least_score: float | None = None
    """An example must score this much as well as pass. An episode that scores it without passing is `partial`."""
    spent: Usage = field(default_factory=Usage)
    """What it cost to choose the branch. It is added to the episode's usage."""


@dataclass(frozen=True)
class Briefing:
    """What the environment knows about a task, and the agent does not."""

    tools: Sequence[ToolSpec] = ()
    reference: Sequence[Step] = ()
    demonstration: Sequence[Step] = ()
    faults: Sequence[Fault] = ()
    held_out_faults: Sequence[Fault] = ()
    hidden: str = ""
    """The task's data, its initial state and its reference, as text."""

    @property
    def reference_calls(self) -> list[ToolCall]:
        return [step for step in self.reference if isinstance(step, ToolCall)]

    def schedule(self, seed: int, *, held_out: bool = False) -> Schedule:
        needed = {call.name for call in self.reference_calls}
        return draw_schedule(self.held_out_faults if held_out else self.faults, needed, seed)


class Runner:
    """Runs branches in one environment, with our loop or the user's own."""

    def __init__(self, factory: EnvironmentFactory, loop: OwnLoop | None = None) -> None:
        self.factory = factory
        self.loop = loop
        self._snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._briefings: OrderedDict[str, Briefing] = OrderedDict()

    async def run(self, branch: Branch, agent: Agent | None) -> Episode:
        """Without an agent, the episode ends with its script."""
        with working_on(branch.origin.task):
            return await self._play(branch, agent)

    async def _play(self, branch: Branch, agent: Agent | None) -> Episode:
        origin, conversation, state = branch.origin, None, ""
        branch_point = len(branch.history)
        try:
            async with self.restored(origin.task, origin.faults, branch.history, branch.snapshots) as session:
                conversation = Conversation(session, origin.task, origin.seed)
                await conversation.follow(branch.context)
                branch_point = len(session.path)
                await conversation.follow(branch.script)
                stop: StopReason | None = "ended" if session.ended else "answered"
                if agent:
                    stop = await conversation.retrace(branch.splice, agent)
                stop = await self._go_on(conversation, branch, branch_point, agent, stop)
                state = digest(await session.state())
                verdict = await session.judge(stop)
        except (ModelError, EnvError) as error:
            verdict = unscored(error)
        if conversation is None:
            return self.episode(origin, agent, verdict)
        played = {"path": conversation.session.path, "branch": branch_point, "state": state}
        costs = {"usage": branch.spent + conversation.usage, "user_usage": conversation.user_usage}
        return self.episode(origin, agent, verdict, **played, **costs)

    async def _go_on(
        self, conversation: Conversation, branch: Branch, point: int, agent: Agent | None, stop: StopReason | None
    ) -> StopReason:
        """`stop` is why the episode is over, if it is. The user's own loop must still give each turn its context."""
        origin, session = branch.origin, conversation.session
        if self.loop:
            # A frozen history has no parent, and is put to every version of an agent.
            follower = Follower(session, point, strict=bool(origin.parent), owns_root=not branch.history)
            restored = partial(self.restored, origin.task, origin.faults)
            async with self.loop.started(origin.task, session.root, agent.name if agent else "none") as line:
                return await Driver(conversation, follower, agent, branch.guidance, restored).run(line, stop)

        async def keep_state() -> None:
            if branch.snapshots is not None and (snapshot := await session.snapshot()):
                branch.snapshots[_key(origin.task, origin.faults, snapshot.path)] = snapshot

        if stop:
            return stop
        assert agent is not None
        return await conversation.run(agent, branch.guidance, keep_state)

    async def with_contexts(self, scripted: Episode, agent: Agent | None) -> Episode:
        """The episode, with the context that the user's own loop gives each turn after the branch point."""
        if self.loop is None:
            return scripted
        async with self.restored(scripted.task, scripted.faults, scripted.path) as session:
            conversation, branch = Conversation(session, scripted.task, scripted.seed), Branch(scripted, scripted.path)
            await self._go_on(conversation, branch, scripted.branch, agent, scripted.verdict.stop_reason)
        return scripted.model_copy(update={"path": session.path, "usage": scripted.usage + conversation.usage})

    def episode(self, origin: Origin, agent: Agent | None, verdict: Verdict, **played: Any) -> Episode:
        policy: dict[str, Any] = {"agent": self.loop.identity} if self.loop else {}
        if agent:
            policy |= {"model": agent.name, "sampling": agent.sampling, "max_turns": agent.max_turns}
        return Episode(**dict(origin), verdict=verdict, environment=self.factory.identity, **policy, **played)

    @asynccontextmanager
    async def restored(
        self, task: Task, faults: Schedule, history: Path, snapshots: dict[str, Snapshot] | None = None
    ) -> AsyncIterator[Session]:
        """A session in the state after `history`. The log is the truth, and a snapshot is a cache of it."""
        async with open_session(self.factory, task, faults) as session:
            if history:
                key = _key(task, faults, history)
                if snapshot := (snapshots or {}).get(key) or self._snapshots.get(key):
                    await session.restore(snapshot)
                else:
                    await session.replay(history)
                    if snapshot := await session.snapshot():
                        _keep(self._snapshots, key, snapshot)
            yield session

    async def replay(self, episode: Episode) -> None:
        """Raises `ReplayError` unless a fresh environment gives the episode's results and verdict."""
        async with open_session(self.factory, episode.task, episode.faults) as session:
            await session.replay(episode.path)
            if episode.verdict.judged:  # a judge's verdict is stored, since asking again proves nothing
                return
            verdict = await session.judge(episode.verdict.stop_reason)
        outcome = "passed" if (verdict.score or 0) >= episode.verdict.pass_mark else "failed"
        if outcome != episode.verdict.outcome:
            raise ReplayError(f"the episode {episode.verdict.outcome}, but its replay {outcome}")

    async def passes_idle(self, task: Task, faults: Schedule, history: Path) -> bool:
        """Whether stopping after `history`, with an empty answer, would pass."""
        async with self.restored(task, faults, history) as session:
            return await session.score("") >= self.factory.pass_mark

    async def brief(self, task: Task) -> Briefing:
        """Kept for the task's other episodes, since it can take a server or a database to make."""
        key = task.fingerprint
        return self._briefings.get(key) or _keep(self._briefings, key, await self._brief(task))

    async def _brief(self, task: Task) -> Briefing:
        async with open_session(self.factory, task) as session:
            with environment_code():
                reference = await session.environment.reference()
                demonstration = await session.environment.demonstration()
                faults = await session.environment.faults()
            tools = session.path[0].tools
            faults = generic_faults(tools) if faults is None else faults
            held_out = self.factory.cls.held_out_faults
            # Code that is checked by hidden tests can share a variable's name with the reference by mere chance.
            secrets = () if self.factory.cls.hidden_verifier else reference
            return Briefing(
                tools,
                reference,
                demonstration,
                faults=[fault for fault in faults if fault.kind not in held_out],
                held_out_faults=[fault for fault in faults if fault.kind in held_out],
                hidden="\n".join([as_text(task.data), await session.state(), *(f'"{step}"' for step in secrets)]),
            )


def _keep(cache: OrderedDict[str, Kept], key: str, value: Kept) -> Kept:
    cache[key] = value
    if len(cache) > _KEPT:
        cache.popitem(last=False)
    return value


def _key(task: Task, faults: Schedule, history: Path) -> str:
    return digest(task.fingerprint, faults, history)


def unscored(error: ModelError | EnvError) -> Verdict:
    reason: StopReason = "model_error" if isinstance(error, ModelError) else "environment_error"
    reason = "replay_differs" if isinstance(error, ReplayError) else reason
    reason = "agent_error" if isinstance(error, AgentError) else reason
    return Verdict(outcome="unscored", stop_reason=reason, error=storable(str(error)))
