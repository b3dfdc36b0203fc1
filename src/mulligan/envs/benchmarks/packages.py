"""What each benchmark needs installed, as its folder's `needs.toml` says."""

from importlib.util import find_spec
from pathlib import Path
from shutil import which

from pydantic import Field

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_toml
from mulligan.core.record import Record

BENCHMARKS = {file.parent.name: file for file in sorted(Path(__file__).parent.glob("*/needs.toml"))}


class Needs(Record):
    modules: list[str]
    """Top-level modules, which show that the packages are there."""
    packages: list[str] = Field(default=[])
    without_dependencies: list[str] = Field(default=[])
    """Packages whose own requirements are heavy or would change ours. What they really use is in `packages`."""
    programs: dict[str, str] = Field(default={})
    """Programs that pip cannot install, each with how to get it."""

    def pip_arguments(self) -> list[list[str]]:
        """Of each `pip install` to run, in order."""
        steps = self.packages, self.without_dependencies and ["--no-deps", *self.without_dependencies]
        return [step for step in steps if step]


def require(benchmark: str) -> None:
    needs = read_toml(BENCHMARKS[benchmark], Needs)
    if not all(map(_is_installed, needs.modules)):
        raise MulliganError(f"{benchmark} is not installed; run `mulligan install {benchmark}`")
    for program, advice in needs.programs.items():
        if not which(program):
            raise MulliganError(f"{benchmark} needs {program}; {advice}")


def _is_installed(module: str) -> bool:
    spec = find_spec(module)
    return bool(spec and spec.origin)  # a mere folder of that name, such as a run's, has no origin
