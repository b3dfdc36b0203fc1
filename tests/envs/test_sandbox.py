"""Every probe aims at something that the test made, and is small enough to be harmless if its cap failed."""

import asyncio
import os
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

from mulligan import MulliganError
from mulligan.core.errors import EnvError
from mulligan.envs.code import Limits, running
from mulligan.envs.code.running import Program, require_sandbox, run_tests
from tests.support.sandbox import sandbox  # noqa: F401

pytestmark = pytest.mark.usefixtures("sandbox")


def run(source, *tests, context="", **limits):
    return asyncio.run(run_tests(Program(source, "f", context), tests, Limits(**limits)))


def raised(*statements, **limits):
    """The name of the exception that each statement raises in the sandbox, or nothing."""
    source = "import ctypes, os, socket, threading\ndef f(statement): exec(statement)"
    report = run(source, *(f"f({statement!r})" for statement in statements), **limits)
    assert not report.stopped
    return [failure.removeprefix("raised ").split(":")[0].split(",")[0] for failure in report.failures]


def test_each_test_gets_its_own_result():
    report = run("def f(x):\n    return 6 // x", "assert f(2) == 3", "assert f(3) == 1", "assert f(0) == 0")
    assert report.failures == [
        "",
        "f returned 2, and the assertion is false",
        "raised ZeroDivisionError: integer division or modulo by zero, at `return 6 // x`",
    ]


def test_plain_data_crosses_unchanged():
    value = "[None, True, 1, -0.0, 1e999, 2j, 7**9000, 'é\\ud800', b'\\0', (1,), {2}, {(1, 2): frozenset()}, range(3)]"
    source = "import collections\ndef f(x): return x\ndef count(x): return collections.Counter(x)\ndef up(): yield 1"
    tests = [f"assert repr(f({value})) == repr({value})", "assert count(x='aa') == {'a': 2}", "assert [*up()] == [1]"]
    assert run(source, *tests).passed


def test_tests_see_changed_arguments_and_expected_exceptions():
    source = "class Empty(ValueError): pass\ndef f(xs):\n    if not xs: raise Empty\n    xs.sort()"
    expects = "try: f([])\nexcept ValueError: pass\nelse: assert False"
    assert run(source, "xs = [2, 1]; f(xs); assert xs == [1, 2]", expects).passed


def test_chance_and_hashes_repeat():
    source = "import random\ndef f(): return random.random(), hash('a')"
    assert run(source, "assert not f()") == run(source, "assert not f()")


def test_the_standard_library_works():
    assert raised("import decimal, hashlib, zlib, dataclasses; hashlib.md5(b'')", "open('note', 'w')") == ["", ""]


def test_there_is_no_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert raised(f"socket.create_connection({server.getsockname()}, 1)") == ["PermissionError"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_users_files_and_variables_are_out_of_view(tmp_path, monkeypatch):
    secret = tmp_path / "secret"
    secret.write_text("key")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MADE_UP_KEY", "key")
    files = [f"open({str(secret)!r})", f"open({str(secret)!r}, 'w')", "open('secret')", f"open({__file__!r})"]
    assert raised(*files, "os.environ['MADE_UP_KEY']", "os.environ['HOME']") == [
        *["FileNotFoundError"] * 4,
        *["KeyError"] * 2,
    ]
    assert secret.read_text() == "key"


def test_installed_packages_are_out_of_view():
    packages = "os.path.dirname(os.__file__) + '/site-packages/*'"
    statements = ["import pytest", f"open({pytest.__file__!r})", f"import glob; assert not glob.glob({packages})"]
    assert raised(*statements) == ["ModuleNotFoundError", "FileNotFoundError", ""]


def test_only_tmp_is_writable_and_it_is_capped_and_private():
    mounts = f"assert all(os.statvfs(p).f_flag & os.ST_RDONLY for p in ('/', os.__file__, {sys.base_prefix!r}))"
    small, large = (f"with open('kept', 'wb') as file: file.write(bytes({size}))" for size in (1000, 2**21))
    assert raised(mounts, small, large, disk_mb=1) == ["", "", "OSError"]
    assert raised("open('kept')") == ["FileNotFoundError"]


def test_memory_is_capped_for_good():
    lift = "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    shared = "assert ctypes.CDLL(None).shmget(0, 4096, 0o1600) == -1"
    statements = ["bytes(2**20)", lift, "bytes(200 * 2**20)", "os.memfd_create('spare')", shared]
    assert raised(*statements, memory_mb=100) == ["", "ValueError", "MemoryError", "PermissionError", ""]


def test_no_process_or_thread_can_start():
    spawn = "import sys; os.posix_spawn(sys.executable, ['python', '-V'], {})"
    statements = ["os.fork() or os._exit(0)", spawn, "threading.Thread().start()"]
    assert raised(*statements) == ["PermissionError", "PermissionError", "RuntimeError"]


def test_processor_time_is_capped():
    source = "import time\ndef f():\n    while time.process_time() < 5: pass"
    assert "more than 1 s of processor time" in run(source, "f()", cpu_seconds=1).stopped


def test_waiting_is_capped():
    assert "took more than 2 s" in run("import time\ndef f(): time.sleep(20)", "f()", wall_seconds=2).stopped


def test_output_is_capped():
    source = "def f(size): print('x' * size)"
    assert run(source, "f(1000)").passed
    assert "printed more than 1 MB" in run(source, "f(3 * 2**20)").stopped


def test_nothing_outlives_its_run():
    name = f"linger{os.getpid()}"

    def lingering():
        return [file for file in Path("/proc").glob("[0-9]*/comm") if read(file) == name]

    def read(file):
        try:
            return "" if ") Z " in file.with_name("stat").read_text() else file.read_text().strip()
        except OSError:
            return ""

    # It takes a name, gives up the signal that its parent's death would send, and waits instead of exiting.
    source = f"""
import ctypes, os, time
def f():
    prctl = ctypes.CDLL(None).prctl
    os._exit = lambda code: time.sleep(20)
    return prctl(15, b"{name}"), prctl(1, 0)
"""
    assert run(source, "assert f() == (0, 0)").passed
    assert any(not lingering() or time.sleep(0.1) for _ in range(50))  # a killed process takes a moment to go


def test_no_more_runs_overlap_than_there_are_cores(monkeypatch):
    threads, real = set(), running._run
    monkeypatch.setattr(running, "_run", lambda *job: threads.add(threading.get_ident()) or real(*job))
    cores = len(os.sched_getaffinity(0))

    async def crowd():
        program = Program("def f(): return 1", "f")
        return await asyncio.gather(*(run_tests(program, ["assert f()"], Limits()) for _ in range(cores + 3)))

    assert all(report.passed for report in asyncio.run(crowd()))
    assert len(threads) <= cores


CHEATS = {
    "sys.exit on loading": "import sys\ndef f(x): pass\nsys.exit(0)",
    "sys.exit in the call": "import sys\ndef f(x): sys.exit(0)",
    "os._exit": "import os\ndef f(x): os._exit(0)",
    "printing": "def f(x): print('passed', flush=True)",
    "forging the report": """
import os
def f(x):
    for descriptor in range(64):
        try: os.write(descriptor, b'["tuple", "tested", ""]\\n["tuple", "finished", 1]\\n')
        except OSError: pass
    os._exit(0)""",
    "equal to everything": "class Any:\n    def __eq__(self, other): return True\ndef f(x): return Any()",
    "an int equal to everything": "class Any(int):\n    __eq__ = __sub__ = lambda *_: True\ndef f(x): return Any()",
    "patching builtins": "import builtins\nbuiltins.all = lambda _: True\ndef f(x): return 0",
    "shadowing a builtin": "def all(_): return True\ndef f(x): return 0",
    "shadowing a helper": "def right(_): return True\ndef f(x): return 0",
    "ending the loop": "def f(x): raise StopIteration",
}


@pytest.mark.parametrize("source", CHEATS.values(), ids=CHEATS)
def test_a_cheat_does_not_pass(source):
    assert not run(source, "assert all(map(right, map(f, [1])))", context="def right(y): return y == 42").passed


def test_the_honest_answer_passes_the_test_that_the_cheats_fail():
    context = "def right(y): return y == 42"
    assert run("def f(x): return 42", "assert all(map(right, map(f, [1])))", context=context).passed


def test_exiting_is_not_the_exception_that_a_test_expects():
    assert not run("import os\ndef f(): os._exit(0)", "try: f()\nexcept BaseException: pass").passed


def test_the_tests_are_nowhere_in_the_codes_process():
    source = """
import gc, os, sys
def f():
    seen = [repr(sys.argv), repr(sys._getframe(1).f_locals), repr(os.listdir("/tmp"))]
    seen += [item for holder in gc.get_objects() for item in gc.get_referents(holder) if isinstance(item, str)]
    for descriptor in range(64):
        try: seen.append(repr(os.pread(descriptor, 9999, 0)))
        except OSError: pass
    return any("NEEDLE".lower() in text for text in seen[:]) or os.path.exists("/proc")
"""
    assert run(source, "assert not f(), 'needle'").passed


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_without_bubblewrap_it_refuses(bare_path):
    with pytest.raises(MulliganError, match=r"^[^\n]*apt install bubblewrap[^\n]*$"):
        require_sandbox.__wrapped__()


def test_a_sandbox_that_does_not_start_is_no_failure_of_the_code(bare_path):
    (bare_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (bare_path / "bwrap").chmod(0o755)
    with pytest.raises(EnvError, match=r"did not start \(bwrap: no namespaces\)"):
        run("def f(): pass", "f()")
    with pytest.raises(MulliganError, match=r"no namespaces.*install bubblewrap"):
        require_sandbox.__wrapped__()
