"""A user's loop: finding it, telling its versions apart, and running it for one episode."""

import asyncio
import inspect
import re
import secrets
import sys
import sysconfig
import threading
from collections.abc import AsyncIterator, Awaitable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from mulligan.core.errors import MulliganError, describe
from mulligan.core.imports import import_object, source_digest
from mulligan.core.record import digest, storable
from mulligan.core.tasks import Task
from mulligan.core.tree import Event
from mulligan.envs.schemas import innermost
from mulligan.rollout.own_agent.asks import Line, Returned
from mulligan.rollout.own_agent.comparing import without_clocks
from mulligan.rollout.own_agent.harness import Harness

_PATIENCE = 600.0
_ADDRESS = re.compile(r" at 0x\w+")
_SECONDS_TO_UNWIND = 2.0
_SHORTEST_PROMPT = 200  # a shorter constant may be a key or an address, which can change freely
_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[2]))


class OwnLoop:
    def __init__(self, agent: Any, patience: float | None = None) -> None:
        """`patience` is how many seconds the loop may go without asking for anything."""
        if isinstance(agent, str) and ":" not in agent:
            raise MulliganError(f"--agent {agent} names no function; give file.py:function or module:function")
        self._function: Any = import_object(agent) if isinstance(agent, str) else agent
        try:
            inspect.signature(self._function).bind(None)
        except (TypeError, ValueError):
            raise MulliganError(f"--agent {agent} must be a function of one argument, a mulligan.Harness") from None
        inner = innermost(self._function)
        code = getattr(inner, "__func__", inner) if inspect.isroutine(inner) else type(inner)
        bound = [getattr(self._function, "args", ()), getattr(self._function, "keywords", {})]  # by a partial
        sources = [
            source_digest(code),
            _ADDRESS.sub("", repr(bound)),
            *_own_sources(sys.modules.get(code.__module__), set()),
        ]
        self.identity = f"{code.__name__}@{digest(sorted(sources))[:8]}"
        self._patience = patience or _PATIENCE

    @asynccontextmanager
    async def started(self, task: Task, root: Event, model: str) -> AsyncIterator[Line]:
        """It gets a thread of its own, even if it is async, so that it cannot stall other episodes."""
        from mulligan.rollout.own_agent.server import serving  # aiohttp takes a while to import

        line, key = Line(self._patience), secrets.token_urlsafe()
        unwound: Future[None] = Future()
        unwound.set_running_or_notify_cancel()

        def run(harness: Harness) -> None:
            try:
                if inspect.isawaitable(work := self._function(harness)):
                    asyncio.run(_awaited(work))
                line.ask(Returned())
            except BaseException as error:
                line.ask(Returned(crash=describe(error).replace(key, "[key]")))
            unwound.set_result(None)

        async with serving(line, root.tools, key) as url:
            harness = Harness(url, key, model, task.model_copy(deep=True), root.message.content, root.tools, line)
            threading.Thread(target=run, args=(harness,), daemon=True).start()
            try:
                yield line
            finally:
                line.close()
                with suppress(TimeoutError):  # a thread cannot be killed, but it can no longer reach the episode
                    await asyncio.wait_for(asyncio.wrap_future(unwound), _SECONDS_TO_UNWIND)


async def _awaited(work: Awaitable[object]) -> None:
    await work


def _own_sources(module: ModuleType | None, seen: set[str]) -> list[str]:
    """Digests of a module's file and prompts, and of the user's own modules that it imports from."""
    file = getattr(module, "__file__", None) or ""
    if file in seen or file.startswith(_NOT_THE_USERS) or "-packages" in file or not Path(file).is_file():
        return []
    seen.add(file)
    sources = [digest(Path(file).read_bytes().hex())]
    for name, value in list(vars(module).items()):
        if isinstance(value, str) and len(value) >= _SHORTEST_PROMPT and not name.startswith("__"):
            sources.append(digest(storable(without_clocks(value))))
        elif isinstance(value, ModuleType):
            sources += _own_sources(value, seen)
        elif callable(value):
            sources += _own_sources(sys.modules.get(getattr(value, "__module__", "")), seen)
    return sources
