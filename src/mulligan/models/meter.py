"""Holds all the model calls of one command to its limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf

from mulligan.core.errors import LimitError


@dataclass(frozen=True)
class Charge:
    calls: float = 0
    tokens: float = 0
    cost: float = 0

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(self.calls + other.calls, self.tokens + other.tokens, self.cost + other.cost)


NO_LIMITS = Charge(inf, inf, inf)


@dataclass
class Meter:
    limits: Charge = NO_LIMITS
    """Infinite where there is none."""
    used: Charge = Charge()
    _max_requests: dict[str, int] = field(default_factory=dict)
    _at_server: dict[str, set[asyncio.Future[None]]] = field(default_factory=dict)
    _in_flight: dict[asyncio.Future[None], Charge] = field(default_factory=dict)

    def cap(self, endpoint: str, max_requests: int) -> None:
        """Of the caps that roles put on one endpoint, the lowest holds."""
        self._max_requests[endpoint] = min(max_requests, self._max_requests.get(endpoint, max_requests))

    @asynccontextmanager
    async def slot(self, endpoint: str | None) -> AsyncIterator[None]:
        """A request waits while its server has as many as its cap allows."""
        if endpoint is None or endpoint not in self._max_requests:
            yield
            return
        there = self._at_server.setdefault(endpoint, set())
        while len(there) >= self._max_requests[endpoint]:
            await asyncio.wait(there, return_when=asyncio.FIRST_COMPLETED)
        there.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            there.remove(done)
            done.set_result(None)

    @asynccontextmanager
    async def admit(self, at_most: Charge) -> AsyncIterator[None]:
        """A call waits while those in flight could use up a limit, so only the last call can pass one."""
        while self._in_flight and self._could_reach_a_limit():
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        if limit := self._reached(self.used):
            raise self._stop(limit)
        done = asyncio.get_running_loop().create_future()
        self._in_flight[done] = at_most
        try:
            yield
        finally:
            del self._in_flight[done]
            done.set_result(None)

    def _could_reach_a_limit(self) -> bool:
        return self.limits != NO_LIMITS and bool(self._reached(sum(self._in_flight.values(), self.used)))

    def _reached(self, charge: Charge) -> str | None:
        if charge.calls >= self.limits.calls:
            return "call"
        if charge.tokens >= self.limits.tokens:
            return "token"
        return "cost" if charge.cost >= self.limits.cost else None

    def _stop(self, limit: str) -> LimitError:
        cost = f", which cost {self.used.cost:.4f}" if self.used.cost else ""
        return LimitError(
            f"stopped at --{limit}-limit, after {self.used.calls:,} calls and {self.used.tokens:,} tokens{cost}; "
            "every reply is kept, and the same command goes on from here with the same allowance again"
        )
