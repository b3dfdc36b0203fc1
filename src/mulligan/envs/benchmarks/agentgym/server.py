"""The HTTP connection to one AgentGym server."""

import threading
from typing import Any

import httpx2

from mulligan.core.errors import EnvError, MulliganError

_TIMEOUT = httpx2.Timeout(300, connect=10)
_QUOTED_CHARACTERS = 200


class Server:
    def __init__(self, url: str) -> None:
        given = _parse(url)
        self.address = given.copy_with(userinfo=b"", query=None, fragment=None)
        """Without a password or a query, either of which can be a secret."""
        self.holders: dict[object, object] = {}
        """Who was last given each instance id. A server that restarts gives out the same ids again."""
        self.drawing = threading.Lock()
        """Held while a task is set up. The server draws from one random generator, whatever the thread."""
        self._query = dict(given.params)
        self._client = httpx2.Client(
            base_url=self.address,
            auth=(given.username, given.password) if given.userinfo else None,
            timeout=_TIMEOUT,
            headers={"Connection": "close"},  # the server drops an idle connection just as a slow turn comes to use it
        )

    def get(self, route: str, **query: Any) -> Any:
        return self._ask("GET", route, params=self._query | query)

    def post(self, route: str, **body: Any) -> Any:
        return self._ask("POST", route, params=self._query, json=body)

    def _ask(self, method: str, route: str, **request: Any) -> Any:
        where = f"the AgentGym server at {self.address}"
        try:
            response = self._client.request(method, route, **request)
        except httpx2.HTTPError as error:
            raise EnvError(f"{where} did not answer ({type(error).__name__})") from None
        if not response.is_success:
            raise EnvError(f"{where} answered {route} with status {response.status_code}")
        try:
            reply = response.json()
        except ValueError:
            raise EnvError(f"{where} answered {route} with something other than JSON") from None
        if isinstance(reply, dict) and "error" in reply:  # it reports its own crashes with status 200
            raise EnvError(f"{where} failed at {route}: {' '.join(str(reply['error']).split())[:_QUOTED_CHARACTERS]}")
        return reply


def _parse(url: str) -> httpx2.URL:
    try:
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    except httpx2.InvalidURL:
        pass
    raise MulliganError("agentgym needs its server's HTTP address; give one like agentgym:http://localhost:36001")
