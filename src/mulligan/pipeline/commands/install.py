"""`install`: the packages that a public benchmark needs."""

import subprocess
import sys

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
        needs = read_toml(BENCHMARKS[name], Needs)
        for flags, packages in ([], needs.packages), (["--no-deps"], needs.without_dependencies):
            command = [sys.executable, "-m", "pip", "install", *flags, *packages]
            if packages and subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
                raise MulliganError(f"pip could not install {name}'s packages; its own message is above")
        require(name)
    return Installed(benchmarks=list(benchmarks))
