"""`ToolEnvironment`, and the adapter that runs one as an `Environment`."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic import ValidationError

from mulligan.core.environment import Environment, Feedback, Observation, Opening, Step, TaskSource
from mulligan.core.errors import EnvError, MulliganError, ToolError, describe
from mulligan.core.faults import Fault
from mulligan.core.messages import ToolCall
from mulligan.core.record import as_text
from mulligan.core.tasks import Task
from mulligan.core.tree import Event, Transcript
from mulligan.envs.tools import tools_of


class ToolEnvironment(TaskSource):
    """One ordinary class: its docstring is the system prompt, and its attributes are its state.

    It needs `tasks`, `verify` and methods marked with `@tool`. It may add `system_prompt`, `reference`,
    `demonstration`, `feedback`, `faults`, `skills`, `setup`, `close`, `snapshot`, `restore` and `normalize`.
    """


class ToolAdapter(Environment):
    """Keeps the protocol's method names out of the user's class, whose tools can then have any name."""

    def __init__(self, cls: type[ToolEnvironment], task: Task) -> None:
        super().__init__(task)
        self._class = cls
        self._tools = tools_of(cls)
        self._instance: ToolEnvironment | None = None
        # One thread for the whole episode: a slow tool stalls no other, and a SQLite connection stays at home.
        self._thread = ThreadPoolExecutor(max_workers=1)

    @classmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        return ()

    async def start(self) -> Opening:
        self._instance = await self._run(self._class, self.task)
        await self._hook("setup")
        system = await self._hook("system_prompt", default=_docstring(self._class))
        return Opening(system, self.task.prompt, tuple(tool.spec for tool in self._tools.values()))

    def reject(self, call: ToolCall) -> Observation | None:
        if call.name not in self._tools:
            return Observation.no_such_tool(call)
        try:
            self._arguments(call)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            return Observation.failure("invalid", f"invalid_arguments: {'; '.join(problems)}")
        return None

    async def call(self, call: ToolCall) -> Observation:
        try:
            result = await self._run(partial(self._tools[call.name].run, self._instance, **self._arguments(call)))
        except ToolError as error:
            return Observation.failure("refused", as_text(str(error)))
        return Observation(as_text(result))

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
            self._thread.shutdown(wait=False)

    async def snapshot(self) -> object | None:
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
        return await self._hook("snapshot", default=attributes)

    async def reference(self) -> Sequence[Step]:
        return [_step(step) for step in await self._hook("reference") or ()]

    async def demonstration(self) -> Sequence[Step]:
        return [_step(step) for step in await self._hook("demonstration") or await self.reference()]

    async def faults(self) -> Sequence[Fault] | None:
        faults: Sequence[Fault] | None = await self._hook("faults")
        return faults

    def _arguments(self, call: ToolCall) -> dict[str, Any]:
        return self._tools[call.name].arguments.validate_python(
            copy.deepcopy(call.arguments)
        )  # the log must not change

    def _has(self, hook: str) -> bool:
        return hook not in self._tools and callable(getattr(self._class, hook, None))

    async def _hook(self, name: str, *arguments: object, default: object = None) -> Any:
        return await self._run(getattr(self._class, name), self._instance, *arguments) if self._has(name) else default

    async def _run(self, function: Callable[..., Any], *arguments: object) -> Any:
        result = await asyncio.get_running_loop().run_in_executor(self._thread, _guarded, function, *arguments)
        return await result if inspect.isawaitable(result) else result


def _guarded(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (StopIteration, SystemExit) as error:  # one would hang its future, and the other end the command
        raise EnvError(describe(error)) from error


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
