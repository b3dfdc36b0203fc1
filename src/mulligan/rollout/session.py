"""A live environment together with the path that led to its state."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from mulligan.core.environment import Environment, Observation, Persona, Step
from mulligan.core.episode import FINISHED, StopReason, Verdict
from mulligan.core.errors import EnvError, MulliganError, ReplayError, describe
from mulligan.core.faults import Schedule
from mulligan.core.messages import Message, ToolCall, numbered
from mulligan.core.reflection import spoken
from mulligan.core.tasks import Task
from mulligan.core.tree import Author, Event, Kind, Path, Transcript, View, opening_of
from mulligan.envs.faults import FaultInjector
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.aliases import Aliases
from mulligan.rollout.states import state_as_json


@dataclass(frozen=True)
class Snapshot:
    path: Path
    state: object
    call_counts: Counter[str]
    ended: bool
    aliases: dict[str, str]


@contextmanager
def environment_code() -> Iterator[None]:
    """A crash in the environment's code costs one episode its score, and no more."""
    try:
        yield
    except (MulliganError, EnvError):
        raise
    except Exception as error:
        raise EnvError(describe(error)) from error


@asynccontextmanager
async def open_session(factory: EnvironmentFactory, task: Task, faults: Schedule = ()) -> AsyncIterator["Session"]:
    with environment_code():
        environment = factory.create(task)
    try:
        with environment_code():
            opening = await environment.start()
            system = Message(role="system", content=opening.system)
            prompt = Message(role="user", content=opening.prompt)
        if not factory.allow_external and (external := [t.name for t in opening.tools if t.effect == "external"]):
            raise MulliganError(
                f"branching repeats tool calls, and {', '.join(external)} would change the world; "
                "give each a stand_in (or a remote server a reset), or pass --allow-external"
            )
        root = Event(kind="prompt", author="environment", message=system, tools=opening.tools)
        path = (root, Event(kind="prompt", author="user", message=prompt))
        yield Session(factory, environment, faults, path, opening.persona)
    finally:
        with environment_code():
            await environment.close()


class Session:
    def __init__(
        self,
        factory: EnvironmentFactory,
        environment: Environment,
        faults: Schedule,
        path: Path,
        persona: Persona | None = None,
    ) -> None:
        self.environment = environment
        self.persona = persona
        self.path = path
        self.root = path[0]
        """The environment's own, which a log or a user's loop can replace in the path."""
        self.ended = False
        self.aliases = Aliases()
        self._factory = factory
        self._tools = FaultInjector(environment, faults)

    @property
    def awaits_user(self) -> bool:
        """The agent spoke last, and the environment had nothing to say. The user may have called tools since."""
        return next(event.kind for event in reversed(self.path) if event.kind != "aside") == "action"

    def show(self, event: Event) -> None:
        self.path += (event,)

    async def act(self, message: Message, author: Author, view: View | None = None) -> None:
        """Execute an assistant turn, and log it with its results."""
        await self._execute(Event(kind="action", author=author, message=message, view=view), self._tools.call)
        if not (message.tool_calls or message.malformed):
            with environment_code():
                if observation := await self.environment.hear(self._heard(message.content)):
                    self._observe(observation, "result")

    async def act_as_user(self, message: Message) -> None:
        """Execute the user's own calls, which meet no faults, and log them out of the agent's sight."""
        await self._execute(Event(kind="aside", author="user", message=message), self.environment.call_as_user)

    async def play(self, step: Step) -> None:
        match step:
            case ToolCall():
                await self.act(Message(role="assistant", tool_calls=(step,)), "script")
            case str():
                await self.act(Message(role="assistant", content=step), "script")
            case Message():
                await self.act(step, "script")
            case Event(kind="aside"):
                if step.author == "user":  # a result is never taken from a script, since its call gives a new one
                    await self.act_as_user(step.message)
            case Event():
                self.show(step)

    async def replay(self, log: Path) -> None:
        """Bring a fresh session to the end of `log`, checking every result on the way."""
        if log and log[0].author == "log" and log[0].tools == self.path[0].tools:
            self.path = opening_of(log)  # an imported episode keeps the prompts that its agent saw
        for index, logged in enumerate(log):
            if index == len(self.path):
                if logged.kind == "action":
                    await self.act(logged.message, logged.author, logged.view)
                elif logged.kind in ("reply", "note", "interrupted", "aside"):
                    await self.play(logged)
            live = self.path[index] if index < len(self.path) else None
            if live is None or not await self._reproduces(live, logged):
                now = "nothing" if live is None else "other tools" if live.tools != logged.tools else _brief(live)
                raise ReplayError(f"message {index} was {_brief(logged)}, but replay gave {now}")
            if live != logged:
                self.aliases.learn(logged.message.content, self.aliases.to_live(live.message.content))
        if len(self.path) > len(log):
            raise ReplayError(f"replay gave {_brief(self.path[len(log)])} after the last logged message")
        self.path = log

    async def judge(self, stop_reason: StopReason) -> Verdict:
        """Ask the verifier. An episode that was stopped short has given no answer."""
        said = (event.message.content for event in reversed(self.path) if event.kind == "action")
        if stop_reason in FINISHED:
            score = await self.score(next(said, ""))
        else:
            score = 0.0 if self._factory.cls.must_finish else await self.score("")
        return Verdict(
            outcome="passed" if score >= self._factory.pass_mark else "failed",
            stop_reason=stop_reason,
            score=score,
            pass_mark=self._factory.pass_mark,
            judged=self._factory.cls.judged,
        )

    async def score(self, answer: str) -> float:
        with environment_code():
            score = await self.environment.score(self._heard(answer), Transcript.of(self.path))
            if not hasattr(score, "__float__") or not 0 <= float(score) <= 1:
                raise EnvError(f"the verifier returned {score!r}; it must return a bool or a score from 0 to 1")
        return float(score)

    async def state(self) -> str:
        with environment_code():
            state = await self.environment.state()
        return state_as_json(state)

    async def snapshot(self) -> Snapshot | None:
        with environment_code():
            state = await self.environment.snapshot()
        if state is None:
            return None
        return Snapshot(self.path, state, self._tools.counts.copy(), self.ended, self.aliases.live.copy())

    async def restore(self, snapshot: Snapshot) -> None:
        with environment_code():
            await self.environment.restore(snapshot.state)
        self.path, self._tools.counts, self.ended = snapshot.path, snapshot.call_counts.copy(), snapshot.ended
        self.aliases = Aliases(snapshot.aliases.copy())

    async def _execute(self, turn: Event, run: Callable[[ToolCall], Awaitable[Observation]]) -> None:
        message = numbered(turn.message, len(self.path))
        self.show(turn.model_copy(update={"message": message}))
        answer: Kind = "result" if turn.kind == "action" else turn.kind
        with environment_code():
            for call in message.tool_calls:
                live = call.model_copy(update={"arguments": self.aliases.to_live(call.arguments)})
                self._observe(await run(live), answer, call)
        if message.malformed:
            self._observe(Observation.failure("invalid", f"malformed_call: {message.malformed}"), answer)

    def _heard(self, content: str) -> str:
        return str(self.aliases.to_live(spoken(content)))

    def _observe(self, seen: Observation, kind: Kind, call: ToolCall | None = None) -> None:
        text = self.aliases.to_logged(seen.text)
        message = Message(role="tool" if call else "user", content=text, tool_call_id=call.id if call else "")
        self.show(Event(kind=kind, author="environment", message=message, error=seen.error, fault=seen.fault))
        self.ended |= seen.ends_episode

    async def _reproduces(self, live: Event, logged: Event) -> bool:
        if live == logged:
            return True
        if live.model_copy(update={"message": logged.message}) != logged:
            return False
        if live.kind != "prompt" and live.author != "environment":
            return False
        if live.fault == "garbled":  # the cut can fall inside what `normalize` looks for
            return True
        with environment_code():
            normalize = self.environment.normalize
            return await normalize(live.message.content) == await normalize(logged.message.content)


def _brief(event: Event) -> str:
    text = event.message.content
    return repr(text if len(text) <= 200 else text[:200] + "…")
