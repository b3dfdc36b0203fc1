"""Caps how many environments are live at once."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Slot:
    pool: Hashable
    outer: "Slot | None"
    """The slot in the same pool that the task already held."""
    spare: asyncio.Semaphore = field(default_factory=asyncio.Semaphore)
    is_held: bool = True
    is_changed: bool = False
    """For a pool whose members share one world: whether the holder has written to it."""


_HELD: ContextVar[tuple[Slot, ...]] = ContextVar("slots", default=())
_POOLS: dict[asyncio.AbstractEventLoop, dict[Hashable, asyncio.Semaphore]] = {}


@asynccontextmanager
async def slot_in(pool: Hashable, size: int) -> AsyncIterator[Slot]:
    """A task that holds a slot and asks for another gets that slot's spare, since the pool could deadlock."""
    held = tuple(slot for slot in _HELD.get() if slot.is_held)
    slot = Slot(pool, outer=next((slot for slot in reversed(held) if slot.pool == pool), None))
    async with slot.outer.spare if slot.outer else _semaphore(pool, size):
        _HELD.set((*held, slot))
        try:
            yield slot
        finally:
            slot.is_held = False


def _semaphore(pool: Hashable, size: int) -> asyncio.Semaphore:
    for finished in [loop for loop in list(_POOLS) if loop.is_closed()]:
        _POOLS.pop(finished, None)
    return _POOLS.setdefault(asyncio.get_running_loop(), {}).setdefault(pool, asyncio.Semaphore(size))
