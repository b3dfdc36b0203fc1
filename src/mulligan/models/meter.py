"""Holds all the model calls of one command to its limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mulligan.core.errors import LimitError


@dataclass(frozen=True)
class Charge:
    calls: float = 0
    tokens: float = 0
    cost: float = 0

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(self.calls + other.calls, self.tokens + other.tokens, self.cost + other.cost)


@dataclass
class Meter:
    limits: Charge
    """Infinite where there is none."""
    used: Charge = Charge()
    _max_requests: dict[str, int] = field(default_factory=dict)
    _in_flight: dict[asyncio.Future[None], tuple[str | None, Charge]] = field(default_factory=dict)

    def cap(self, endpoint: str, max_requests: int) -> None:
        """Of the caps that roles put on one endpoint, the lowest holds."""
        self._max_requests[endpoint] = min(max_requests, self._max_requests.get(endpoint, max_requests))

    @asynccontextmanager
    async def admit(self, endpoint: str | None, at_most: Charge) -> AsyncIterator[None]:
        """A call waits while those in flight could use up a limit, so only the last call can pass one."""
        while self._in_flight and self._must_wait(endpoint):
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        if limit := self._reached(self.used):
            raise self._stop(limit)
        done = asyncio.get_running_loop().create_future()
        self._in_flight[done] = (endpoint, at_most)
        try:
            yield
        finally:
            del self._in_flight[done]
            done.set_result(None)

    def _must_wait(self, endpoint: str | None) -> bool:
        endpoints, charges = zip(*self._in_flight.values(), strict=True)
        is_full = endpoint in self._max_requests and endpoints.count(endpoint) >= self._max_requests[endpoint]
        return is_full or bool(self._reached(sum(charges, self.used)))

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
