"""The OpenAI SDK's aiohttp transport. Its usual one searches all its connections twice for each request."""

import asyncio
from typing import Any

import aiohttp
import httpx2
import openai


class Transport(openai.DefaultAioHttpClient):
    """As it comes, it has no time limit on sending, and reports a dropped connection as a timeout."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (url := request.url).userinfo:  # it becomes a header, and aiohttp refuses to be given both
            request.url, options["auth"] = url.copy_with(userinfo=b""), (url.username, url.password)
        try:
            async with asyncio.timeout(request.extensions["timeout"]["read"]):
                return await super().send(request, **options)
        except TimeoutError as error:
            raise httpx2.ReadTimeout("no reply in time") from error
        except (httpx2.ConnectTimeout, aiohttp.ClientError) as error:
            raise httpx2.NetworkError(str(error)) from error
