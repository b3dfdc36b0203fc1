"""`ToolEnvironment`, and the adapter that runs one as an `Environment`."""

import copy
import inspect
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from mulligan.core.environment import Environment, Feedback, Observation, Opening, Step, TaskSource
from mulligan.core.errors import MulliganError, ToolError
from mulligan.core.faults import Fault
from mulligan.core.messages import ToolCall
from mulligan.core.record import as_text
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, Transcript
from mulligan.envs.functions import Function
from mulligan.envs.resources import Holdings, Resource, declared
from mulligan.envs.schemas import InvalidArgumentsError
from mulligan.envs.slots import slot_in
from mulligan.envs.tools import by_name, functions_of, is_method_tool, provided_by, tools_of

_LIVE_WITH_RESOURCES = 16


class ToolEnvironment(TaskSource):
    """One ordinary class: its docstring is the system prompt, and its attributes are its state.

    It needs `tasks`, `verify` and tools. It may add `system_prompt`, `reference`, `demonstration`, `feedback`,
    `faults`, `skills`, `setup`, `close`, `snapshot`, `restore` and `normalize`.
    """

    tools: ClassVar[Sequence[Function]] = ()
    """Existing functions, each as `tool(function, effect=...)`, besides the methods marked with `@tool`."""
    provides: ClassVar[Sequence[str]] = ()
    """Attributes that fill those functions' parameters of the same names, as a database or a folder does."""
    refusals: ClassVar[Sequence[type[Exception]]] = ()
    """Exceptions that the agent sees, as it does `ToolError`."""
    max_live: ClassVar[int | None] = None
    """How many episodes may be live at once. With a database, a folder or a server, the default is 16."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """What a class declares is among its inputs, even if it has an `inputs()` of its own."""
        super().__init_subclass__(**keywords)
        own = inspect.getattr_static(cls, "inputs")
        if (cls.tools or declared(cls, Resource)) and isinstance(own, classmethod | staticmethod):
            cls.inputs = _WithDeclared(own)  # type: ignore[method-assign, assignment]


class _WithDeclared:
    def __init__(self, own: Any) -> None:
        self._own = own

    def __get__(self, instance: object, cls: type) -> Callable[[], object]:
        return lambda: [
            self._own.__get__(None, cls)(),
            [function.sources() for function in functions_of(cls)],
            [tool.spec for tool in tools_of(cls).values()],
            [resource.inputs() for resource in declared(cls, Resource).values()],
        ]


class ToolAdapter(Environment):
    """Keeps the protocol's method names out of the user's class, whose tools can then have any name."""

    def __init__(self, cls: type[ToolEnvironment], task: Task) -> None:
        super().__init__(task)
        self._class = cls
        self._tools = tools_of(cls)
        self._instance: ToolEnvironment | None = None
        self._resources, provided = _holdings_of(cls)
        self._holdings = Holdings(provided)

    @classmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        return ()

    async def start(self) -> Opening:
        if size := self._class.max_live or (self._resources and _LIVE_WITH_RESOURCES):
            await self._holdings.cleanup.enter_async_context(slot_in(self._class, size))
        instance = self._class.__new__(self._class)
        await self._open(instance, late=False)
        await self._holdings.transact(self._class.__init__, instance, self.task)
        await self._open(instance, late=True)
        self._instance = instance
        await self._hook("setup")
        system = await self._hook("system_prompt", default=_docstring(self._class))
        return Opening(self._holdings.shown(system), self.task.prompt, tuple(t.spec for t in self._tools.values()))

    def reject(self, call: ToolCall) -> Observation | None:
        if call.name not in self._tools:
            return Observation.no_such_tool(call)
        try:
            self._tools[call.name].parse(copy.deepcopy(call.arguments))
        except InvalidArgumentsError as error:
            return Observation.failure("invalid", f"invalid_arguments: {error}")
        return None

    async def call(self, call: ToolCall) -> Observation:
        tool, shown = self._tools[call.name], self._holdings.shown
        arguments = tool.parse(self._holdings.meant(copy.deepcopy(call.arguments)))  # the log must not change
        refusals = self._class.refusals
        refusals = (ToolError, *([refusals] if isinstance(refusals, type) else refusals))
        try:
            result = await self._holdings.transact(tool.run, self._instance, arguments, expected=refusals)
        except refusals as error:
            kind = "" if isinstance(error, ToolError) else f"{type(error).__name__}: "
            return Observation.failure("refused", shown(as_text(f"{kind}{error}")))
        return Observation(shown(as_text(_plain(result))))

    async def score(self, answer: str, transcript: Transcript) -> float:
        wants_transcript = len(inspect.signature(self._class.verify).parameters) > 2  # type: ignore[attr-defined]
        score: float = await self._hook("verify", answer, *([transcript] if wants_transcript else []))
        return score

    async def feedback(self, answer: str) -> Feedback | None:
        feedback: Feedback | None = await self._hook("feedback", answer)
        return feedback

    async def close(self) -> None:
        try:
            if self._instance is not None:
                await self._hook("close")
        finally:
            await self._holdings.cleanup.aclose()

    async def snapshot(self) -> object | None:
        if self._resources:
            return None
        if self._has("snapshot") and self._has("restore"):
            state: object = await self._hook("snapshot")
            return copy.deepcopy(state)
        if self._has("setup") or self._has("close"):  # it holds something that a copy would share
            return None
        try:
            return copy.deepcopy(self._instance)
        except TypeError:  # a connection, a lock or an open file
            return None

    async def restore(self, snapshot: object) -> None:
        if isinstance(snapshot, self._class):
            self._instance = copy.deepcopy(snapshot)
        else:
            await self._hook("restore", copy.deepcopy(snapshot))

    async def normalize(self, result: str) -> object:
        return await self._hook("normalize", result, default=result)

    async def state(self) -> object:
        attributes = {name: value for name, value in vars(self._instance).items() if not isinstance(value, Task)}
        if not self._resources:
            return await self._hook("snapshot", default=attributes)
        held = {name: await self._holdings.run(held.state) for name, held in self._holdings.held.items()}
        return self._holdings.shown(attributes | held)

    async def reference(self) -> Sequence[Step]:
        return [_step(step) for step in await self._hook("reference") or ()]

    async def demonstration(self) -> Sequence[Step]:
        return [_step(step) for step in await self._hook("demonstration") or await self.reference()]

    async def faults(self) -> Sequence[Fault] | None:
        faults: Sequence[Fault] | None = await self._hook("faults")
        return faults

    async def _open(self, instance: ToolEnvironment, *, late: bool) -> None:
        for name, resource in self._resources.items():
            if resource.starts_late == late:
                held = self._holdings.held[name] = await resource.open(self._holdings, instance)
                self._tools = by_name([*self._tools.values(), *held.tools])
                setattr(instance, name, held.handle)

    def _has(self, hook: str) -> bool:
        return callable(getattr(self._class, hook, None)) and not is_method_tool(self._class, hook)

    async def _hook(self, name: str, *arguments: object, default: object = None) -> Any:
        if not self._has(name):
            return default
        run = self._holdings.run if name == "close" else self._holdings.transact  # it may close a connection itself
        return await run(getattr(self._class, name), self._instance, *arguments)


@cache
def _holdings_of(cls: type) -> tuple[dict[str, Resource], list[str]]:
    """Searching a class for these takes as long as a turn."""
    return declared(cls, Resource), provided_by(cls)


def _plain(result: object) -> object:
    """SQLite's rows become JSON objects."""
    match result:
        case sqlite3.Row():
            return dict(result)
        case list():
            return [_plain(item) for item in result]
        case dict():
            return {key: _plain(item) for key, item in result.items()}
    return result


def _docstring(cls: type) -> str:
    own = cls.__mro__[: cls.__mro__.index(ToolEnvironment)]
    return next((inspect.cleandoc(base.__doc__) for base in own if base.__doc__), "")


def _step(step: object) -> Step:
    match step:
        case ToolCall() | Event() | str():
            return step
        case (str(name), Mapping() as arguments) | {"name": str(name), "arguments": Mapping() as arguments}:
            return ToolCall(name=name, arguments=dict(arguments))
    raise MulliganError(f"reference() holds {step!r}; give call(name, **arguments), or text for the answer")
