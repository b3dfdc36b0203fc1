"""State in a folder."""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from os import PathLike
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import RUN_FILE
from mulligan.core.record import digest
from mulligan.envs.resources import Held, matches, patterns
from mulligan.envs.state.original import Original
from mulligan.envs.state.scratch import folder_in, scratch_folder
from mulligan.envs.state.sqlite import SIDECARS, content_of, copy_database, is_database, tables_of
from mulligan.envs.state.tables import MOST_TEXT_SHOWN

_MOST_TEXT_IN_ALL = 1_000_000


class Folder(Original):
    """`files = Folder("workspace")` in a class makes `self.files` the path of the episode's own copy.

    Without a path it starts empty. `exclude` has patterns for what is not copied, and `ignore` for what is copied
    but is no part of the state, such as a log. `connect` takes the copy's path, and gives what `self.files` holds.
    """

    def __init__(
        self,
        path: str | PathLike[str] | None = None,
        *,
        connect: Callable[[str], Any] = Path,
        ignore: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        super().__init__(connect, ignore)
        self._path = path
        self._exclude = (*patterns(exclude), "__pycache__")

    def _freeze(self, cleanup: ExitStack) -> str:
        self._master = cleanup.enter_context(scratch_folder()) / "frozen"
        self._original = self._master
        if self._path is None:
            self._master.mkdir()
            return ""
        self._original = (self.home / Path(self._path).expanduser()).resolve()
        if not self._original.is_dir():
            raise MulliganError(f"there is no folder {self._original}; check the path")
        try:
            self._copy_tree(self._original, self._master, within=(self._original,))
            return digest({name: _entry(path, content_of, 0) for name, path in _walk(self._master, ())})
        except (OSError, sqlite3.DatabaseError) as error:
            raise MulliganError(f"cannot copy {self._original}: {error}; leave that out with exclude=") from None

    def _copy_tree(self, source: Path, target: Path, within: tuple[Path, ...]) -> None:
        """No link in the copy leads out of it: one that did in the original becomes a copy of its target."""
        target.mkdir()
        for path in sorted(source.iterdir()):
            copy, real = target / path.name, Path(os.path.realpath(path))
            if _is_named(copy.relative_to(self._master), self._exclude) or _is_sidecar(path) or _is_ours(real):
                continue
            if path.is_symlink() and real.is_relative_to(self._original):
                copy.symlink_to(os.path.relpath(self._master / real.relative_to(self._original), target))
            elif real.is_dir():
                if any(folder.is_relative_to(real) for folder in (*within, self._master)):
                    raise MulliganError(f"{path} leads to a folder that holds it; leave it out with exclude=")
                self._copy_tree(real, copy, (*within, real))
            elif real.is_file():
                (copy_database if is_database(real) else shutil.copyfile)(real, copy)
                shutil.copystat(real, copy)

    def _copy(self, cleanup: ExitStack) -> Held:
        root = cleanup.enter_context(folder_in(self._master.parent)) / self.name
        shutil.copytree(self._master, root, symlinks=True)
        shown_as = {str(root): f"/workspace/{self.name}"}
        return Held(str(root), str(root), lambda: self._state(root), shown_as=shown_as, original=str(self._original))

    def _state(self, root: Path) -> dict[str, object]:
        state: dict[str, object] = {}
        room = _MOST_TEXT_IN_ALL
        for name, path in _walk(root, (*self._ignore, *self._exclude)):
            state[name] = entry = _entry(path, lambda db: tables_of(db, self._ignore), min(room, MOST_TEXT_SHOWN))
            room -= len(entry) if isinstance(entry, str) else 0
        return state


def _walk(root: Path, skipped: Sequence[str], inner: Path = Path()) -> Iterator[tuple[str, Path]]:
    for path in sorted((root / inner).iterdir()):
        if not (_is_named(inner / path.name, skipped) or _is_sidecar(path)):
            yield (inner / path.name).as_posix(), path
            if path.is_dir() and not path.is_symlink():
                yield from _walk(root, skipped, inner / path.name)


def _entry(path: Path, read_database: Callable[[sqlite3.Connection], object], most_text: int) -> object:
    if path.is_symlink():
        return {"link": str(path.readlink())}
    if not path.is_file():
        return None
    if is_database(path):  # its bytes change when its rows do not
        with closing(sqlite3.connect(path)) as connection:
            return read_database(connection)
    if path.stat().st_size <= most_text:
        with suppress(UnicodeDecodeError):
            return path.read_bytes().decode()
    with path.open("rb") as stream:
        return {"digest": hashlib.file_digest(stream, "sha256").hexdigest()}


def _is_named(path: Path, wanted: Sequence[str]) -> bool:
    return matches(path.name, wanted) or matches(path.as_posix(), wanted)


def _is_sidecar(path: Path) -> bool:
    owners = (path.parent / path.name.removesuffix(end) for end in SIDECARS if path.name.endswith(end))
    return any(owner.is_file() and is_database(owner) for owner in owners)


def _is_ours(path: Path) -> bool:
    """A run that lies in the folder would change it, and so never resume."""
    return (path / RUN_FILE).is_file()
