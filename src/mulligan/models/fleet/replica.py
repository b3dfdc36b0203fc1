"""One server of a fleet. It takes requests only while it answers, and holds the right weights."""

import asyncio
import logging
from contextlib import suppress
from math import inf
from time import monotonic

from mulligan.core.errors import ModelError, MulliganError
from mulligan.core.model import Completion, Model, Request
from mulligan.models.address import Address
from mulligan.models.fleet.control import Control
from mulligan.models.fleet.listing import Census, read_cards
from mulligan.models.fleet.releases import Release
from mulligan.models.meter import Meter

log = logging.getLogger(__name__)
SECONDS_BETWEEN_CHECKS = 2.0


class Replica:
    def __init__(self, address: Address, model: Model, meter: Meter, census: Census, release: Release | None) -> None:
        self.address = address
        self.is_up = False
        self.trouble = ""
        """Why it is not up. Empty until the first check ends."""
        self.changed_at = -inf
        """When it last came up, or was lost."""
        self.rests_until = -inf
        self.loading = asyncio.Lock()
        self._model, self._meter, self._census, self._release = model, meter, census, release
        self._control = Control(address)
        self._requests: set[asyncio.Timeout] = set()

    @property
    def load(self) -> int:
        return len(self._requests)

    async def complete(self, request: Request) -> Completion:
        """Losing the server ends the request at once, whether it is queued, waiting for a reply or between retries."""
        try:
            async with asyncio.timeout(None) as under_way:
                self._requests.add(under_way)
                async with self._meter.slot(self.address.server):
                    return await self._vouched(request)
        except TimeoutError:
            raise ModelError(self.trouble) from None
        finally:
            self._requests.discard(under_way)

    async def watch(self) -> None:
        """Ends only with what the user must fix."""
        while True:
            try:
                await self._check()
            except ModelError as error:
                self._lose(str(error))
            except MulliganError as error:
                self._withdraw(str(error))
                raise
            else:
                self._take_back()
            await asyncio.sleep(SECONDS_BETWEEN_CHECKS)

    async def aclose(self) -> None:
        await self._control.aclose()
        await self._model.aclose()

    async def _vouched(self, request: Request) -> Completion:
        """The server held the weights before the request and after it, and loading them would have ended it."""
        try:
            reply = await self._model.complete(request)
        except (ModelError, MulliganError):  # a refusal by other weights is no verdict on these
            await self._confirm()
            raise
        await self._confirm()
        return reply

    async def _confirm(self) -> None:
        if self._release and not await self._release.is_on(self._control):
            self._lose(f"{self.address.public} no longer holds {self._release.weights}")
            raise ModelError(self.trouble)

    async def _check(self) -> None:
        if self._release is None:
            self._census.count(self.address.public, read_cards((await self._control.get("models")).content))
        elif not await self._release.is_on(self._control):
            if self.is_up:
                self._lose(f"{self.address.public} no longer holds {self._release.weights}")
            async with self.loading:
                await self._load(self._release)

    async def _load(self, release: Release) -> None:
        log.info("Loading %s on %s.", release.weights, self.address.public)
        await release.load(self._control)
        deadline = monotonic() + release.seconds
        while release.loads_in_background and monotonic() < deadline:
            with suppress(ModelError):  # it is starting
                if await release.is_on(self._control):
                    return
            await asyncio.sleep(SECONDS_BETWEEN_CHECKS)
        if not await release.is_on(self._control):
            raise MulliganError(
                f"{self.address.public} was given {release.weights}, but does not report {release.version}, so its "
                "weights may be stale; give each server's own address, and have a command serve $MULLIGAN_NAME"
            )

    def _lose(self, why: str) -> None:
        if self.is_up or not self.trouble:
            log.warning("A server is out until it is ready again: %s.", why)
        self._withdraw(why)

    def _withdraw(self, why: str) -> None:
        if self.is_up:
            self.changed_at = monotonic()
        self.is_up, self.trouble = False, why
        while self._requests:
            self._requests.pop().reschedule(0)

    def _take_back(self) -> None:
        if not self.is_up:
            if self.trouble:
                log.info("%s is back.", self.address.public)
            self.is_up, self.changed_at, self.rests_until = True, monotonic(), -inf
