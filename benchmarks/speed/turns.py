"""Tool-calling turns against an endpoint that answers at once, with every episode stored on disk.

Each framework runs a script from `agents/` in its own process, after a warm-up. The peers need an environment of their
own, with `inspect-ai` and `verifiers` installed: `--peers` names its Python.
"""

import asyncio
import json
import os
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from benchmarks.speed.agents.shelves import ANSWER
from benchmarks.speed.comparison import Comparison, MismatchError, NotRunError

EPISODES = 200
PEERS = ("Inspect", "verifiers")


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    conversations: list[list[str]]
    """The texts in the last request of each episode."""

    @property
    def turns(self) -> int:
        return sum(len(texts) // 2 for texts in self.conversations)


def next_turn(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """An episode makes 2 to 16 calls, by its number, and then answers."""
    number, turn = int(messages[1]["content"].split()[-1]), len(messages) // 2
    if turn > 2 + number * 7 % 15:
        return {"role": "assistant", "content": ANSWER}
    name, arguments = (
        ("read_shelf", {"shelf": number + turn}) if turn % 2 else ("find_item", {"name": "lamp", "aisle": turn})
    )
    call = {"id": f"call_{turn}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


async def timed(framework: str, python: str, episodes: int) -> Timing:
    conversations = []

    async def answer(request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]
        turn = next_turn(messages)
        if turn["content"] and messages[1]["content"].startswith("Count"):
            conversations.append([message.get("content") or "" for message in messages])
        choice = {"index": 0, "message": turn, "finish_reason": "stop" if turn["content"] else "tool_calls"}
        usage = {"prompt_tokens": 50 * len(messages), "completion_tokens": 9, "total_tokens": 50 * len(messages) + 9}
        fields = {"id": "0", "object": "chat.completion", "created": 0, "model": "instant"}
        return web.json_response({**fields, "choices": [choice], "usage": usage})

    application = web.Application()
    application.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        await web.SockSite(runner, listener).start()
        script = Path(__file__).with_name("agents") / f"in_{framework.lower()}.py"
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        settings = os.environ | {"UNUSED_KEY": "unused", "XDG_DATA_HOME": folder, "HF_HUB_OFFLINE": "1"}
        child = await asyncio.create_subprocess_exec(
            python, script, url, str(episodes), folder, cwd=folder, env=settings, stdout=sys.stderr
        )
        await child.wait()
        await runner.cleanup()
        if child.returncode:
            raise NotRunError(f"{script.name} failed under {python}")
        passed, seconds, cpu_seconds = json.loads(Path(folder, "timing.json").read_text())
    if passed != episodes:
        raise MismatchError(f"{passed} of {episodes} episodes passed in {framework}")
    return Timing(seconds, cpu_seconds, sorted(conversations))


def turns(options: Namespace) -> Iterator[Comparison]:
    if not (options.peers and options.peers.is_file()):
        raise NotRunError("pass --peers, the Python of an environment with inspect-ai and verifiers")
    episodes = max(2, round(EPISODES * options.scale))
    ours = asyncio.run(timed("Mulligan", sys.executable, episodes))
    peers = {name: asyncio.run(timed(name, str(options.peers.absolute()), episodes)) for name in PEERS}
    if others := [name for name, peer in peers.items() if peer.conversations != ours.conversations]:
        raise MismatchError(f"{others[0]} sent other conversations than Mulligan")
    best = min(peers, key=lambda name: peers[name].seconds)
    rates = (
        f"{name} {side.turns / side.seconds:.0f} a second ({1000 * side.cpu_seconds / side.turns:.1f} ms of CPU each)"
        for name, side in ({"Mulligan": ours} | peers).items()
    )
    work = f"{ours.turns:,} tool-calling turns against an instant endpoint, stored"
    yield Comparison(work, best, "2x", ours.seconds, peers[best].seconds, "; ".join(rates))


ROWS: dict[str, Callable[[Namespace], Iterable[Comparison]]] = {"turns": turns}
