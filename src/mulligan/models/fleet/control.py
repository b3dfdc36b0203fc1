"""A server's routes other than chat: what it serves, and loading weights."""

from contextlib import suppress
from typing import Any

import httpx2

from mulligan.core.errors import ModelError
from mulligan.models.address import Address

SECONDS_TO_ANSWER = 10.0
_UNAVAILABLE = (502, 503, 504)
_QUOTED_CHARACTERS = 300


class Control:
    """A server that cannot be reached is a `ModelError`. Redirects are not followed."""

    def __init__(self, address: Address) -> None:
        self.address = address.public
        self._url, self._key = httpx2.URL(address.url), (address.key or "").strip()
        self._client = httpx2.AsyncClient(headers={"Authorization": f"Bearer {self._key}"} if self._key else {})

    async def get(self, path: str) -> httpx2.Response:
        with suppress(ModelError):  # one dropped connection does not show that a server is lost
            return await self._send("GET", path, None, SECONDS_TO_ANSWER)
        return await self._send("GET", path, None, SECONDS_TO_ANSWER)

    async def post(self, path: str, body: dict[str, Any], seconds: float) -> httpx2.Response:
        return await self._send("POST", path, body, seconds)

    def quote(self, response: httpx2.Response) -> str:
        text = response.text.replace("\\/", "/")
        words = (text.replace(self._key, "[key]") if self._key else text).split()
        said = " ".join(words)[:_QUOTED_CHARACTERS]
        return f"{self.address} answered {response.status_code} to {response.url.path} ({said})"

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _send(self, method: str, path: str, body: dict[str, Any] | None, seconds: float) -> httpx2.Response:
        """`path` is relative to the base URL, and can start with ../ for a route beside /v1."""
        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{path}")
        try:
            response = await self._client.request(method, url, json=body, timeout=seconds)
        except httpx2.RequestError as error:  # its words can quote the URL's secrets
            raise ModelError(f"no reply from {self.address} ({type(error).__name__})") from None
        if response.status_code in _UNAVAILABLE:
            raise ModelError(f"{self.address} answered {response.status_code}")
        return response
