"""`init`: a working environment and config to edit."""

from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.record import Record

_STARTER = Path(__file__).with_name("starter")
_FILES = ("environment.py", "skills.toml", "mulligan.toml")


class Scaffolded(Record):
    files: list[Path]


def init(folder: str | Path = ".") -> Scaffolded:
    """Write a working environment, its skills and a `mulligan.toml`."""
    files = [Path(folder) / name for name in _FILES]
    if taken := [file for file in files if file.exists()]:
        raise MulliganError(f"{taken[0]} exists, so nothing was written; give another folder")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file in files:
        file.write_bytes((_STARTER / file.name).read_bytes())
    return Scaffolded(files=files)
