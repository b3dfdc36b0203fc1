"""The low-level protocol of an environment. `ToolEnvironment` is built on it, and a text game can use it as it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from mulligan.core.faults import Fault, FaultKind
from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.model import Sampling
from mulligan.core.skills import Skill
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, Failure, Transcript

Step = ToolCall | str | Message | Event
"""One step of a script: the agent's call, words or whole turn, a `user_call`, or an event that is only shown."""


def call(name: str, /, **arguments: object) -> ToolCall:
    """A step of a reference solution."""
    return ToolCall(name=name, arguments=arguments)


def user_call(name: str, /, **arguments: object) -> Event:
    """A step in which the user calls a tool of their own."""
    return Event(kind="aside", author="user", message=Message(role="user", tool_calls=(call(name, **arguments),)))


@dataclass(frozen=True)
class Persona:
    """How a model is to play the user of a task that has a scenario."""

    instructions: str
    """The whole system prompt, with the scenario in it."""
    stops: tuple[str, ...]
    """Words that hold one of these end the conversation."""
    tools: tuple[ToolSpec, ...] = ()
    """The user's own. `Environment.call_as_user` runs them."""
    sampling: Sampling = field(default_factory=Sampling)


@dataclass(frozen=True)
class Opening:
    system: str
    prompt: str
    tools: tuple[ToolSpec, ...] = ()
    persona: Persona | None = None
    """Replaces the plain simulated user."""


@dataclass(frozen=True)
class Observation:
    text: str
    error: Failure | None = None
    fault: FaultKind | None = None
    ends_episode: bool = False

    @classmethod
    def failure(cls, error: Failure, reason: str, fault: FaultKind | None = None) -> "Observation":
        return cls(f"Error: {reason}", error, fault)

    @classmethod
    def no_such_tool(cls, call: ToolCall) -> "Observation":
        return cls.failure("invalid", f"there is no tool named {call.name!r}")


@dataclass(frozen=True)
class Feedback:
    """What checks that the agent may see say about its answer."""

    passed: bool
    text: str


class TaskSource(ABC):
    """What an environment class says about itself, before any episode starts."""

    pass_mark: ClassVar[float] = 1.0
    judged: ClassVar[bool] = False
    """Set this if the verifier asks a model."""
    hidden_verifier: ClassVar[bool] = False
    """Set this if the verifier gives only the final verdict, which must never start a retry or reach the agent."""
    must_finish: ClassVar[bool] = False
    """Set this if an episode that a limit stops short scores 0, whatever its state."""
    held_out_faults: ClassVar[Sequence[FaultKind]] = ()
    """Kinds of fault that only evaluation injects."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    @abstractmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        """The tasks of "train" or of "test"."""

    @classmethod
    def inputs(cls) -> object:
        """What results depend on besides the class's code, such as a file's content. A change starts a new job."""
        return None

    @classmethod
    def task_of_log(cls, match: Task, logged: Task) -> Task | None:
        """The task to replay an imported episode on, given one that has its prompt or id. None if it is another's."""
        return match

    @classmethod
    def skills(cls) -> Sequence[Skill]:
        return ()


class Environment(TaskSource):
    """The world of one episode."""

    @abstractmethod
    async def start(self) -> Opening: ...

    @abstractmethod
    async def score(self, answer: str, transcript: Transcript) -> float:
        """From 0 to 1."""

    def reject(self, call: ToolCall) -> Observation | None:
        """The answer to a call that does not fit any tool's schema. Such a call is not run, and meets no fault."""
        return None

    async def call(self, call: ToolCall) -> Observation:
        return Observation.no_such_tool(call)

    async def call_as_user(self, call: ToolCall) -> Observation:
        """Run one of the persona's tools. The agent sees neither the call nor its result."""
        return Observation.no_such_tool(call)

    async def hear(self, text: str) -> Observation | None:
        """React to a turn without calls. None hands the words to the user, or takes them as the final answer."""
        return None

    async def feedback(self, answer: str) -> Feedback | None:
        """Try an answer on checks that the agent may see. None when there are no such checks."""
        return None

    async def close(self) -> None:
        return None

    async def snapshot(self) -> object | None:
        """A copy of the state that `restore` can use many times. With None, branches replay the log."""
        return None

    async def restore(self, snapshot: object) -> None:
        raise TypeError(f"{type(self).__name__} has snapshot() but no restore()")

    async def normalize(self, result: str) -> object:
        """The part of a result that a replay must reproduce."""
        return result

    async def state(self) -> object:
        """The hidden state, to digest and to check for leaks."""
        return None

    async def reference(self) -> Sequence[Step]:
        """The right calls for the task, and then its answer."""
        return ()

    async def demonstration(self) -> Sequence[Step]:
        return await self.reference()

    async def faults(self) -> Sequence[Fault] | None:
        """The faults that this task can meet. None stands for those that suit any tool."""
        return None
