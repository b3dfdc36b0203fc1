"""`install`: the packages that a public benchmark needs."""

import shlex
import subprocess
import sys
from importlib import invalidate_caches
from importlib.util import find_spec

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_toml
from mulligan.core.record import Record
from mulligan.envs.benchmarks.packages import BENCHMARKS, Needs, require


class Installed(Record):
    benchmarks: list[str]

    def __str__(self) -> str:
        return f"Installed {', '.join(self.benchmarks)}."


def install(*benchmarks: str) -> Installed:
    """Install the packages that public benchmarks need, into this Python."""
    if not benchmarks or set(benchmarks) - BENCHMARKS.keys():
        raise MulliganError(f"name one or more of {', '.join(BENCHMARKS)}")
    for name in benchmarks:
        steps = read_toml(BENCHMARKS[name], Needs).pip_arguments()
        if steps and not find_spec("pip"):
            by_uv = (shlex.join(["uv", "pip", "install", "--python", sys.executable, *step]) for step in steps)
            raise MulliganError(f"this Python has no pip; run `{' && '.join(by_uv)}`")
        for step in steps:
            command = [sys.executable, "-m", "pip", "install", *step]
            if subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
                raise MulliganError(f"pip could not install {name}'s packages; its own message is above")
        invalidate_caches()
        require(name)
    return Installed(benchmarks=list(benchmarks))
