"""What the transport must get right below the level of chat completions."""

import asyncio
from base64 import b64encode
from contextlib import aclosing

import pytest

from mulligan.core.errors import ModelError
from mulligan.core.messages import Message
from mulligan.core.model import Request, Sampling
from mulligan.models.endpoint import EndpointModel
from tests.support.server import says, serve


async def complaint(respond, text="Hello."):
    async def handle(reader, writer):
        writers.append(writer)
        await respond(reader, writer)

    writers = []
    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = EndpointModel("m", url, api_key=None, timeout=1, max_retries=0)
        with pytest.raises(ModelError) as error:
            await model.complete(Request((Message(role="user", content=text),), (), Sampling(), 0))
        for writer in writers:
            writer.transport.abort()
        await model.aclose()
    return str(error.value)


@pytest.mark.parametrize("reply", [b"", b"not HTTP\r\n\r\n"])
def test_a_hang_up_is_not_called_a_timeout(reply):
    async def respond(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    assert "Connection error" in asyncio.run(complaint(respond))


@pytest.mark.parametrize("key", [None, "a-key"])
def test_a_password_in_the_address_is_sent_as_a_header(key):
    async def ask(url):
        async with aclosing(EndpointModel("m", url.replace("//", "//ada:p%40ss@"), api_key=key)) as model:
            await model.complete(Request((Message(role="user", content="Hello."),), (), Sampling(), 0))

    with serve(lambda body: says("Hi.")) as server:
        asyncio.run(ask(server.url))
    assert server.headers[0]["authorization"] == f"Basic {b64encode(b'ada:p@ss').decode()}"


def test_a_server_that_never_reads_a_long_request_times_out():
    assert "raise --timeout" in asyncio.run(complaint(lambda *_: asyncio.sleep(0), "word " * 2_000_000))
