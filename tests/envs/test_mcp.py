import asyncio
import socket
import subprocess
import sys
import tempfile
import threading
import time

import pytest

import mulligan
from mulligan import MulliganError, ToolEnvironment, call
from mulligan.envs.mcp import guard
from mulligan.envs.mcp.servers import LocalMCP, RemoteMCP
from mulligan.envs.state.folder import Folder
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, contents, in_turn, play, runner_of

sdk = pytest.importorskip("mcp.server.mcpserver")

SERVER = """
import os, pathlib, subprocess, sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("bank")
child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
@server.tool()
def deposit(amount: int) -> str:
    pathlib.Path(sys.argv[1].removeprefix("--file=")).write_text(str(amount))
    return f"{os.getpid()} {child.pid} {os.getcwd()} {os.environ['OWNER']}"
@server.tool()
def die() -> str:
    sys.stderr.write("out of memory\\n")
    os._exit(1)
server.run()
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))


class Served(ToolEnvironment):
    """You move money."""

    tasks, reference = Bank.tasks, Bank.reference

    async def verify(self, answer):
        return await self.server.call("balance") == str(self.task.data["amount"])


def ends(pid):
    """Whether the process is gone, or about to be. A zombie has ended."""
    for _ in range(500):
        stat = subprocess.run(["cat", f"/proc/{pid}/stat"], capture_output=True, text=True, check=False).stdout
        if not stat or ") Z" in stat:
            return True
        time.sleep(0.02)
    return False


def local(tmp_path, command=None, **options):
    (tmp_path / "server.py").write_text(SERVER)

    class Local(Served):
        files = Folder(tmp_path)
        server = LocalMCP(
            command or [sys.executable, "server.py", f"--file={tmp_path}/total"],
            cwd=files,
            env=lambda self: {"OWNER": self.task.id},
            **options,
        )

        def verify(self, answer):
            return (self.files / "total").read_text() == "11"

    return Local


def test_a_local_server_works_in_a_copy_and_ends_with_its_episode(tmp_path):
    (program := tmp_path / "start").write_text(f'#!/bin/sh\ncd "$(dirname "$0")"\nexec {sys.executable} server.py "$1"')
    program.chmod(0o700)
    env = local(tmp_path, [program, f"--file={tmp_path}/total"], write=["*"])
    episode = play(env, in_turn(call("deposit"), call("deposit", amount=11), "Done."))
    server, child, *rest = contents(episode)[3].split()
    assert episode.passed and episode.path[3].error == "invalid" and rest == ["/workspace/files", "11"]
    assert ends(server) and ends(child)
    assert {file.name for file in tmp_path.iterdir()} == {"server.py", "start"}


def test_a_server_that_dies_or_never_starts_leaves_the_episode_unscored(tmp_path):
    died = play(local(tmp_path, write=["*"]), in_turn(call("die"))).verdict
    absent = play(local(tmp_path, ["no-such-program"]), in_turn("Done.")).verdict
    assert died.outcome == absent.outcome == "unscored"
    assert "out of memory" in died.error and "no-such-program: No such file" in absent.error


def test_a_local_servers_tools_must_declare_their_effects(tmp_path):
    with pytest.raises(MulliganError, match="does not say what die may change"):
        play(local(tmp_path, write=["deposit"]), in_turn("Done."))


def test_a_server_ends_when_mulligan_is_killed():
    parent = (
        "import os, subprocess, sys; subprocess.run([sys.executable, '-I', sys.argv[1], str(os.getpid()), "
        "'sh', '-c', 'echo $$; exec sleep 600'], start_new_session=True)"
    )
    with subprocess.Popen([sys.executable, "-c", parent, guard.__file__], stdout=subprocess.PIPE) as process:
        server = int(process.stdout.readline())
        process.kill()
    assert ends(server)


@pytest.fixture(scope="module")
def remote():
    import uvicorn
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server, entries = sdk.MCPServer("bank", log_level="ERROR"), []

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def balance() -> int:
        return sum(entries)

    @server.tool()
    def deposit(amount: int) -> str:
        if not amount:
            raise ToolError("zero_amount")
        entries.append(amount)
        return "ok"

    @server.tool()
    def wipe() -> None:
        entries.clear()

    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        yield lambda **options: type("Remote", (Served,), {"server": RemoteMCP(url, **options)}), entries
        web.should_exit = True
        thread.join()


def test_a_remote_server_is_external_without_a_reset(remote):
    env, entries = remote
    entries.clear()
    with pytest.raises(MulliganError, match="balance, deposit, wipe would change the world"):
        play(env(), Scripted(careful_teller))
    rehearsed = env(read=["balance"], hide=["wipe"], stand_ins={"deposit": lambda amount: "ok"})
    assert contents(play(rehearsed, Scripted(careful_teller)))[1] == "ok" and entries == []
    with pytest.raises(MulliganError, match="write= needs reset="):
        env(write=["deposit"])
    with pytest.raises(MulliganError, match="has no tool depost"):
        play(env(reset="wipe", external=["depost"]), in_turn("Done."))


def test_with_a_reset_episodes_take_turns(remote, tmp_path):
    env, entries = remote
    assert mulligan.collect(tmp_path, env=env(reset=entries.clear), model=Scripted(careful_teller), tasks=4).passed == 4
    episode = play(env(reset="wipe"), in_turn(call("deposit", amount=0), "Done."))
    assert {tool.name: tool.effect for tool in episode.path[0].tools} == {"balance": "read", "deposit": "write"}
    assert (episode.path[3].error, contents(episode)[1]) == ("refused", "Error: zero_amount")


def test_a_second_session_never_resets_the_server_under_one_that_has_written(remote):
    runner, task = runner_of(remote[0](reset="wipe")), Bank.tasks("train")[0]

    async def nest():
        async with runner.restored(task, (), ()) as session:
            await session.play((await runner.brief(task)).reference[0])
            async with runner.restored(task, (), ()):
                pass

    with pytest.raises(MulliganError, match="one episode at a time"):
        asyncio.run(nest())
    assert remote[1] == [11]
