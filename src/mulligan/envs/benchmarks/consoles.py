"""A capped pool of consoles: costly things, such as a JVM, that each hold one game at a time."""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from mulligan.core.errors import ReplayError
from mulligan.core.tasks import Task
from mulligan.core.tree import Failure

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Reply:
    text: str
    score: float = 0.0
    """Of the game so far, from 0 to 1."""
    done: bool = False
    error: Failure | None = None


class Console(Protocol):
    """Its methods may block."""

    def load(self, task: Task) -> Reply:
        """Start a task, whatever was played before."""

    def move(self, move: str) -> Reply: ...

    def close(self) -> None: ...


AnyConsole = TypeVar("AnyConsole", bound=Console, covariant=True)
Result = TypeVar("Result")


@dataclass
class _Seat(Generic[AnyConsole]):
    console: AnyConsole | None = None
    player: object = None
    busy: bool = False
    last_used: float = 0.0


class Pool(Generic[AnyConsole]):
    """A player keeps its console between moves, but loses it to one that waits once it is idle for `patience` seconds.

    So no number of open sessions can deadlock. A pool belongs to no event loop, and serves one command after another.
    """

    def __init__(self, open_console: Callable[[], AnyConsole], size: int, patience: float = 2.0) -> None:
        self._open_console = open_console
        self._patience = patience
        self._seats: list[_Seat[AnyConsole]] = [_Seat() for _ in range(size)]
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="console")
        atexit.register(self.close)

    async def use(self, player: object, work: Callable[[AnyConsole, bool], Result]) -> Result:
        """Run `work(console, is_as_left)` on a thread. With None as the player, the console is free again after it."""
        while not (claim := self._claim(player)):
            await asyncio.sleep(_POLL_SECONDS)
        seat, is_as_left = claim
        future = self._threads.submit(self._run, seat, is_as_left, work)
        # A cancelled player's thread runs on, so the seat is busy until the thread is done.
        future.add_done_callback(lambda done: self._rest(seat, failed=done.cancelled() or bool(done.exception())))
        return await asyncio.wrap_future(future)

    def release(self, player: object) -> None:
        with self._lock:
            for seat in self._seats:
                if seat.player is player:
                    seat.player = None

    def close(self) -> None:
        """Close the idle consoles. The pool opens new ones if it is used again."""
        with self._lock:
            for seat in self._seats:
                if not seat.busy:
                    seat.player = None
                    self._discard(seat)

    def _claim(self, player: object) -> tuple[_Seat[AnyConsole], bool] | None:
        with self._lock:
            idle = [seat for seat in self._seats if not seat.busy]
            own = [seat for seat in idle if player is not None and seat.player is player]
            free = sorted((seat for seat in idle if seat.player is None), key=lambda seat: seat.console is None)
            neglected = [seat for seat in idle if time.monotonic() - seat.last_used >= self._patience]
            for seat in own or free or sorted(neglected, key=lambda seat: seat.last_used):
                seat.player, seat.busy = player, True
                return seat, bool(own)
        return None

    def _run(self, seat: _Seat[AnyConsole], is_as_left: bool, work: Callable[[AnyConsole, bool], Result]) -> Result:
        is_new = seat.console is None
        seat.console = seat.console or self._open_console()
        try:
            return work(seat.console, is_as_left and not is_new)
        except ReplayError:
            raise
        except Exception:
            self._discard(seat)
            if is_new:
                raise
        return self._run(seat, False, work)  # an old console may have died while it was idle

    def _rest(self, seat: _Seat[AnyConsole], *, failed: bool) -> None:
        with self._lock:
            seat.player, seat.busy, seat.last_used = None if failed else seat.player, False, time.monotonic()

    def _discard(self, seat: _Seat[AnyConsole]) -> None:
        console, seat.console = seat.console, None
        if console:
            with suppress(Exception):  # it may be dead already
                console.close()
