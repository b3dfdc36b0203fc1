"""Sends each tree's requests to one server, and to the next when that one cannot answer."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from mulligan.core.errors import ContextFullError, ModelError, MulliganError
from mulligan.core.model import Completion, Model, Request
from mulligan.core.record import digest
from mulligan.models.address import Address
from mulligan.models.fleet.listing import Census
from mulligan.models.fleet.releases import Release
from mulligan.models.fleet.replica import Replica
from mulligan.models.fleet.trees import tree_of
from mulligan.models.meter import Meter

_SECONDS_FOR_STRAGGLERS = 10.0
_SECONDS_OF_REST = 30.0
_REST_PER_SECOND_WASTED = 4
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_OF_PATIENCE = 600.0
_SPARE_TRIES = 2
_CROWD = 16


class Fleet:
    """No server is contacted before the first request, so a stage with nothing left to do loads no old weights."""

    def __init__(
        self,
        name: str,
        addresses: Sequence[Address],
        connect: Callable[[Address], Model],
        meter: Meter,
        release: Release | None,
        patience: float | None,
    ) -> None:
        """`patience` is how many seconds to wait when every server is lost."""
        census = Census(name)
        self._replicas = [Replica(address, connect(address), meter, census, release) for address in addresses]
        self._patience = patience or _SECONDS_OF_PATIENCE
        self._watchers: list[asyncio.Task[None]] = []

    async def complete(self, request: Request) -> Completion:
        tree, failed, rests = tree_of(request), list[Replica](), dict[Replica, float]()
        while True:
            replica = _choose(await self._up(), tree, failed)
            started = monotonic()
            try:
                reply = await replica.complete(request)
            except ContextFullError:
                raise
            except ModelError:
                failed.append(replica)
                if len(failed) == len(self._replicas) + _SPARE_TRIES:
                    raise
                if replica.is_up:  # one that is lost is taken back as soon as it answers
                    rests[replica] = max(_SECONDS_OF_REST, _REST_PER_SECOND_WASTED * (monotonic() - started))
                continue
            for other in rests.keys() - {replica}:  # so the request was not at fault
                other.rests_until = monotonic() + rests[other]
            return reply

    async def aclose(self) -> None:
        """A server that is loading weights is left to finish, unless the user has interrupted."""
        task = asyncio.current_task()
        try:
            for replica in self._replicas if task and not task.cancelling() else ():
                await replica.loading.acquire()
        finally:
            for watcher in self._watchers:
                watcher.cancel()
            await asyncio.gather(*self._watchers, return_exceptions=True)
            await asyncio.gather(*(replica.aclose() for replica in self._replicas))

    async def _up(self) -> list[Replica]:
        """Waits for one at least. At the start it waits a little for all, so that trees begin on their own servers."""
        self._watchers = self._watchers or [asyncio.create_task(replica.watch()) for replica in self._replicas]
        while True:
            for watcher in self._watchers:
                if watcher.done():
                    watcher.result()
            up = [replica for replica in self._replicas if replica.is_up]
            all_checked = all(replica.is_up or replica.trouble for replica in self._replicas)
            if up and (all_checked or monotonic() > min(r.changed_at for r in up) + _SECONDS_FOR_STRAGGLERS):
                return up
            is_hopeless = all_checked and not any(replica.loading.locked() for replica in self._replicas)
            if is_hopeless and monotonic() > max(r.changed_at for r in self._replicas) + self._patience:
                troubles = "; ".join(replica.trouble for replica in self._replicas)
                raise MulliganError(f"no server is ready ({troubles}); start one, then run the same command")
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def _choose(up: Sequence[Replica], tree: str, failed: Sequence[Replica]) -> Replica:
    """Rendezvous hashing: each tree ranks the servers in an order of its own, so a loss moves no other's trees."""
    now = monotonic()
    rested = [replica for replica in up if replica.rests_until < now] or up
    crowded = 2 * min(replica.load for replica in rested) + _CROWD
    return min(up, key=lambda r: (failed.count(r), r not in rested, r.load > crowded, digest(tree, r.address.public)))
