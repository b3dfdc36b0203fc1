"""Starts Python under bubblewrap, with nothing in view but the interpreter and its standard library."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.envs.code import inside
from mulligan.envs.code.syscalls import seccomp_filter

INSTALL = "install bubblewrap 0.7 or later on Linux (apt install bubblewrap, or conda-forge's bubblewrap)"
MEGABYTE = 2**20


@dataclass(frozen=True)
class Limits:
    """For one answer on all its tests."""

    cpu_seconds: int = 3
    """Processor time, which a busy machine does not use up."""
    wall_seconds: float = 30
    """Ends code that waits."""
    memory_mb: int = 512
    disk_mb: int = 16
    output_mb: int = 1


def find_bubblewrap() -> str:
    if not (bubblewrap := shutil.which("bwrap")):
        raise MulliganError(f"the code environment runs code only in a sandbox, and found none; {INSTALL}")
    return bubblewrap


@contextmanager
def sandboxed(program: str, limits: Limits, channels: Sequence[int], output: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run a module of `inside`, which gets the descriptors `channels` and prints to `output`."""
    with in_memory(seccomp_filter()) as rules_file:
        command = [
            find_bubblewrap(),
            *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session"),
            *("--hostname", "sandbox", "--seccomp", str(rules_file)),
            *("--size", str(limits.disk_mb * MEGABYTE), "--tmpfs", "/tmp", "--chdir", "/tmp"),
            *_python_in_view(),
            *("--remount-ro", "/"),
            *(str(_interpreter()), "-SP", "-c", f"from {inside.__name__}.{program} import main; main()"),
            *map(str, (limits.cpu_seconds, limits.memory_mb * MEGABYTE, *channels)),
        ]
        # An empty pipe as input: with the real /dev/null in hand, root could change its permissions.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, pass_fds=(rules_file, *channels), env={}
        )
    with process:
        assert process.stdin
        process.stdin.close()
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def in_memory(content: bytes) -> Iterator[int]:
    """A descriptor from which a child can read `content`."""
    with os.fdopen(os.memfd_create("mulligan"), "w+b") as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


def _interpreter() -> Path:
    """The one behind any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def _python_in_view() -> list[str]:
    """Files are named one by one, since Python's prefix can be a home folder, and its packages hold the tests."""
    base = {"installed_base": sys.base_prefix, "platbase": sys.base_exec_prefix}
    standard = {Path(sysconfig.get_path(name, vars=base)) for name in ("stdlib", "platstdlib")}
    extensions = [file for folder in standard for file in folder.glob("lib-dynload/*.so")]
    libraries = _shared_libraries([_interpreter(), *extensions])
    options = ["--ro-bind", str(Path(inside.__file__).parent), "/app/" + inside.__name__.replace(".", "/")]
    for path in sorted({_interpreter(), *standard, *libraries}):
        options += ["--ro-bind", str(path), str(path)]
    for packages in (path for folder in standard for path in folder.glob("*-packages") if not path.is_symlink()):
        options += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    for name, value in {
        "LD_LIBRARY_PATH": ":".join(sorted({str(library.parent) for library in libraries})),
        "PYTHONHOME": f"{sys.base_prefix}:{sys.base_exec_prefix}",
        "PYTHONPATH": "/app",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
    }.items():
        options += ["--setenv", name, value]
    return options


def _shared_libraries(binaries: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    return {Path(os.path.normpath(path)) for path in re.findall(r"(?:^\t|=> )(/.*?)(?= \(0x| =>)", listing, re.M)}
