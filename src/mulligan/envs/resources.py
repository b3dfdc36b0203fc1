"""What a class declares once, and each episode gets its own of: a database, a folder or a server."""

import asyncio
import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, ClassVar

from mulligan.core.errors import EnvError, MulliganError, describe
from mulligan.envs.functions import Tool

CURRENT: ContextVar["Holdings"] = ContextVar("holdings")


@dataclass
class Held:
    """One episode's share of a resource."""

    handle: Any
    """What the environment's attribute holds."""
    address: str = ""
    state: Callable[[], object] = lambda: None
    tools: Sequence[Tool] = ()
    shown_as: Mapping[str, str] = field(default_factory=dict)
    """Text that is secret or differs between episodes, and what is logged in its place."""
    original: str = ""
    """Set if the address is a path. The agent may then give it back in the form that it was shown."""


class Holdings:
    """Everything that one episode holds, and the way in which its code is run."""

    def __init__(self, provided: Collection[str]) -> None:
        self.provided = provided
        self.held: dict[str, Held] = {}
        # One thread for the whole episode: a slow tool stalls no other, and a SQLite connection stays at home.
        self._thread = ThreadPoolExecutor(max_workers=1)
        self.cleanup = AsyncExitStack()
        self.cleanup.callback(self._thread.shutdown, wait=False)

    async def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        token = CURRENT.set(self)
        try:
            loop = asyncio.get_running_loop()
            result = await loop.run_in_executor(self._thread, copy_context().run, _guarded, function, *arguments)
            return await result if inspect.isawaitable(result) else result
        finally:
            CURRENT.reset(token)

    async def transact(
        self, function: Callable[..., Any], *arguments: object, expected: tuple[type[Exception], ...] = ()
    ) -> Any:
        """As one transaction on every connection, which an `expected` error rolls back."""
        try:
            result = await self.run(function, *arguments)
            await self._settle("commit")
        except expected:
            await self._settle("rollback")
            raise
        except Exception as error:
            if not self.held or isinstance(error, MulliganError | EnvError):
                raise
            raise EnvError(self.shown(describe(error))) from None  # it may quote an address, with the password
        return result

    def shown(self, value: Any) -> Any:
        return replaced(value, {real: shown for held in self.held.values() for real, shown in held.shown_as.items()})

    def meant(self, value: Any) -> Any:
        return replaced(value, {h.shown_as[h.address]: h.address for h in self.held.values() if h.original})

    async def _settle(self, how: str) -> None:
        for held in self.held.values():
            if hasattr(held.handle, "commit") and hasattr(held.handle, "rollback"):
                await self.run(getattr(held.handle, how))


class Resource(ABC):
    starts_late: ClassVar[bool] = False
    """It is opened after `__init__`, which can so prepare the state that it starts on."""
    name = ""
    home = Path()
    """Relative paths start at the file that holds the class."""

    def __set_name__(self, owner: type, name: str) -> None:
        if not self.name:
            file = getattr(sys.modules.get(owner.__module__), "__file__", None)
            self.name, self.home = name, Path(file).resolve().parent if file else Path.cwd()

    @property
    def current(self) -> Any:
        """The running episode's handle, for code that finds its database through a global and not a parameter."""
        if (holdings := CURRENT.get(None)) is None or self.name not in holdings.held:
            raise MulliganError(f"{self.name}.current was read outside an episode; read it while a tool or hook runs")
        return holdings.held[self.name].handle

    @abstractmethod
    async def open(self, holdings: Holdings, environment: Any) -> Held:
        """Whatever must be undone goes on `holdings.cleanup`."""

    @abstractmethod
    def inputs(self) -> object:
        """What results depend on. It holds no address and no secret."""


def declared(cls: type, kind: type) -> dict[str, Any]:
    """A class's attributes of one kind, in the order they were written."""
    names = dict.fromkeys(name for base in reversed(cls.__mro__) for name in vars(base))
    return {name: member for name in names if isinstance(member := inspect.getattr_static(cls, name), kind)}


def replaced(value: Any, texts: Mapping[str, str]) -> Any:
    if not texts:
        return value
    match value:
        case str() | PurePath():
            text = str(value)
            for old, new in texts.items():
                text = text.replace(old, new)
            return text
        case list() | tuple():
            return [replaced(item, texts) for item in value]
        case dict():
            return {replaced(k, texts) if isinstance(k, str) else k: replaced(v, texts) for k, v in value.items()}
    return value


def patterns(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def matches(name: str, wanted: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in wanted)


def require_extra(extra: str, module: str) -> None:
    if not find_spec(module):
        raise MulliganError(f"this needs the `{extra}` extra: run pip install '.[{extra}]' in your clone")


def _guarded(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (StopIteration, SystemExit) as error:  # one would hang its future, and the other end the command
        raise EnvError(describe(error)) from error
