"""One episode's connection to an MCP server, through the official SDK."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client

from mulligan.core.errors import EnvError, ToolError
from mulligan.core.record import as_text

Transport = AbstractAsyncContextManager[Any]


class Connection:
    """What a server's attribute holds during an episode."""

    def __init__(self, client: Client, tools: Sequence[types.Tool], explain: Callable[[BaseException], str]) -> None:
        self.tools, self._client, self._explain = tools, client, explain

    async def call(self, name: str, /, **arguments: Any) -> str:
        """Call any of the server's tools, hidden ones included. A refusal raises `ToolError`."""
        try:
            result = await self._client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                raise ToolError(error.message) from None
            raise EnvError(f"the MCP server failed in {name}: {self._explain(error)}") from None
        text = "\n".join(map(_text, result.content))
        if not result.content and result.structured_content is not None:
            text = as_text(result.structured_content)
        if result.is_error:
            raise ToolError(text.removeprefix(f"Error executing tool {name}: "))
        return text


@asynccontextmanager
async def over_stdio(
    command: Sequence[str], cwd: str, env: dict[str, str], timeout: float
) -> AsyncIterator[Connection]:
    if os.name == "posix":  # on Windows, the SDK's job object does the same
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")), str(os.getpid()), *command]
    with tempfile.TemporaryFile("a+", errors="replace") as log:

        def explain(error: BaseException) -> str:
            log.seek(0)
            last = "".join(log.read().strip().splitlines()[-1:])
            return _without(f"{_cause(error)}{last and ', after it said: ' + last}", list(env.values()))

        server = StdioServerParameters(command=command[0], args=list(command[1:]), cwd=cwd, env=env)
        async with _connected(stdio_client(server, log), timeout, explain) as connection:
            yield connection


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str], timeout: float) -> AsyncIterator[Connection]:
    def explain(error: BaseException) -> str:
        return _without(_cause(error), [url, *headers.values()])

    async with httpx2.AsyncClient(headers=headers, timeout=timeout) as http:
        transport = streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
        async with _connected(transport, timeout, explain) as connection:
            yield connection


@asynccontextmanager
async def _connected(
    transport: Transport, timeout: float, explain: Callable[[BaseException], str]
) -> AsyncIterator[Connection]:
    """The client lives in a task of its own, so that its failure cancels no episode, and no interrupt cuts its exit."""
    ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    finished = asyncio.Event()

    async def hold() -> None:
        async with Client(transport, read_timeout_seconds=timeout, cache=None) as client:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            ready.set_result(Connection(client, [tool for page in pages for tool in page.tools], explain))
            await finished.wait()

    holder: asyncio.Future[Any] = asyncio.create_task(hold())
    try:
        await asyncio.wait([ready, holder], return_when=asyncio.FIRST_COMPLETED)
        if not ready.done():
            raise EnvError(f"cannot reach the MCP server: {explain(holder.exception() or EOFError())}")
        yield ready.result()
    finally:
        finished.set()
        if not ready.done():
            holder.cancel()
        await asyncio.shield(asyncio.gather(holder, return_exceptions=True))


def _text(block: Any) -> str:
    """Episodes hold text alone, so anything else is only named."""
    text = getattr(getattr(block, "resource", block), "text", None)
    return str(text) if text is not None else f"[{block.type}: {getattr(block, 'uri', 'not shown')}]"


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return " ".join(str(error).split()) or type(error).__name__


def _without(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***") if len(secret) >= 8 else text
    return text
