"""One episode's OpenAI-compatible address, on the loopback interface."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from mulligan.core.errors import MulliganError, describe
from mulligan.core.messages import ToolSpec
from mulligan.rollout.own_agent.asks import AgentError, Line
from mulligan.rollout.own_agent.wire import as_stream, read_request, whole_reply

_PATH = "/v1/chat/completions"
_LARGEST_REQUEST = 64 * 2**20


@asynccontextmanager
async def serving(line: Line, tools: Sequence[ToolSpec], key: str) -> AsyncIterator[str]:
    """Gives the base URL. A request without `key` is turned away, and has no effect on the episode."""
    answers: dict[int, Future[Any]] = {}

    async def respond(request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {key}".encode()):
            return _refusal(401, "This address takes only its own episode's api_key.")
        raw = await request.read()
        try:
            if (request.method, request.path) != ("POST", _PATH):
                raise MulliganError(f"the agent asked for {request.path}, but only {_PATH} is served; use that")
            body = json.loads(raw)
            # OpenAI's SDKs send a request again when they tire of waiting. It is still the same turn.
            if request.headers.get("X-Stainless-Retry-Count", "0") == "0" or hash(raw) not in answers:
                answers[hash(raw)] = line.ask(read_request(body, tools))
        except MulliganError as error:
            line.ask(error)
            return _refusal(400, str(error))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            line.ask(AgentError(f"bad_request: the agent's chat request cannot be read: {describe(error)}"))
            return _refusal(400, describe(error))
        if (completion := await asyncio.wrap_future(answers[hash(raw)])) is None:
            return _refusal(400, "The episode is over.")
        reply = whole_reply(completion, str(body.get("model", "")))
        if not body.get("stream"):
            return web.json_response(reply)
        with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        return web.Response(text=as_stream(reply, with_usage=with_usage), content_type="text/event-stream")

    application = web.Application(client_max_size=_LARGEST_REQUEST)
    application.router.add_route("*", "/{path:.*}", respond)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=status)
