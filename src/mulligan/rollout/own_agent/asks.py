"""What a user's loop can ask for, and the line that carries it from any thread to the episode."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mulligan.core.contexts import Context
from mulligan.core.errors import EnvError
from mulligan.core.messages import ToolCall


class AgentError(EnvError):
    """The user's loop crashed, hung, or did what cannot be recorded. The episode is unscored."""


class EpisodeOver(BaseException):
    """Unwinds the user's loop. It is no `Exception`, so that their own retries let it through."""


@dataclass(frozen=True)
class TurnRequest:
    context: Context


@dataclass(frozen=True)
class SideRequest:
    """A chat request that is no turn of the agent, such as a router's or a summariser's."""

    context: Context


@dataclass(frozen=True)
class UserRequest:
    pass


@dataclass(frozen=True)
class Returned:
    crash: str = ""
    """The exception that ended the loop, if one did."""


Ask = TurnRequest | SideRequest | ToolCall | UserRequest | Returned


class Line:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._asks: asyncio.Queue[tuple[Ask | Exception, Future[Any]]] = asyncio.Queue()
        self._answers: list[Future[Any]] = []
        self._lock = threading.Lock()
        self._is_open = True

    def ask(self, ask: Ask | Exception) -> Future[Any]:
        """From any thread. The answer is None if the episode is over first. An exception ends the episode."""
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()  # a client that gives up must not cancel it
        with self._lock:
            if self._is_open:
                self._answers.append(answer)
                self._loop.call_soon_threadsafe(self._asks.put_nowait, (ask, answer))
            else:
                answer.set_result(None)
        return answer

    async def next(self) -> tuple[Ask, Future[Any]]:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                ask, answer = await self._asks.get()
            if isinstance(ask, Exception):
                raise ask
            return ask, answer
        raise AgentError(f"hang: the agent did nothing for {self._patience:g} s; if it is just slow, raise --timeout")

    def close(self) -> None:
        with self._lock:
            self._is_open = False
        for answer in self._answers:
            if not answer.done():
                answer.set_result(None)
