"""What all kinds of state share: the original is frozen once for each command, and episodes copy the frozen one."""

import asyncio
import atexit
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from mulligan.core.errors import EnvError, describe
from mulligan.envs.resources import Held, Holdings, Resource, patterns, replaced


class _Frozen(NamedTuple):
    loop: asyncio.AbstractEventLoop | None
    cleanup: ExitStack


_FROZEN: dict["Original", _Frozen] = {}
_LOCK = threading.Lock()


class Original(Resource):
    def __init__(self, connect: Callable[[Any], Any], ignore: Sequence[str]) -> None:
        self._connect, self._ignore = connect, patterns(ignore)
        self._digest = ""
        self._copies = 0

    @abstractmethod
    def _freeze(self, cleanup: ExitStack) -> str:
        """Copy the original as it is now, and give a digest of all of its content."""

    @abstractmethod
    def _copy(self, cleanup: ExitStack) -> Held:
        """Copy the frozen one. The handle is what `connect` is given."""

    def inputs(self) -> object:
        loop = None
        with suppress(RuntimeError):
            loop = asyncio.get_running_loop()
        with _LOCK:
            self._freeze_for(loop)
            return self._digest

    async def open(self, holdings: Holdings, environment: Any) -> Held:
        cleanup = ExitStack()
        # Both run on the episode's thread, so even an interrupted copy ends before it is removed.
        holdings.cleanup.push_async_callback(holdings.run, cleanup.close)
        held: Held = await holdings.run(self._lend, asyncio.get_running_loop(), cleanup)
        try:
            held.handle = await holdings.run(self._connect, held.handle)
        except Exception as error:
            raise EnvError(f"connecting to {self.name} failed: {replaced(describe(error), held.shown_as)}") from None
        if close := getattr(held.handle, "dispose", None) or getattr(held.handle, "close", None):
            holdings.cleanup.push_async_callback(holdings.run, close)
        return held

    def _lend(self, loop: asyncio.AbstractEventLoop, cleanup: ExitStack) -> Held:
        with _LOCK:
            self._freeze_for(loop)
            self._copies += 1
        cleanup.callback(self._take_back)
        return self._copy(cleanup)

    def _take_back(self) -> None:
        with _LOCK:
            self._copies -= 1

    def _freeze_for(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Each command has its own event loop, so a later one in the same process sees a changed original."""
        if self._copies or (loop is not None and self in _FROZEN and _FROZEN[self].loop is loop):
            return
        for original, frozen in list(_FROZEN.items()):
            if original is self or not (original._copies or (frozen.loop and frozen.loop.is_running())):
                _FROZEN.pop(original).cleanup.close()
        with ExitStack() as cleanup:
            self._digest = self._freeze(cleanup)
            _FROZEN[self] = _Frozen(loop, cleanup.pop_all())


@atexit.register
def _remove_frozen() -> None:
    while _FROZEN:
        _FROZEN.popitem()[1].cleanup.close()
