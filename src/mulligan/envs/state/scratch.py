"""Temporary folders that the next run removes if this one is killed."""

import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

_PREFIX = "mulligan-copies-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Its lock is taken before it exists, and the system lets go of a lock when its process dies."""
    temporary = Path(tempfile.gettempdir()).resolve()
    for abandoned in temporary.glob(_PREFIX + "[0-9a-f]" * 32):
        with suppress(OSError), _lock_of(abandoned):  # locked by a live run, or another user's
            _discard(abandoned)
    folder = temporary / f"{_PREFIX}{uuid4().hex}"
    with _lock_of(folder):
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            _discard(folder)


@contextmanager
def folder_in(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        _remove(folder)


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)


def _discard(folder: Path) -> None:
    _remove(folder)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # a tool has made part of it read-only
        with suppress(OSError):
            folder.chmod(stat.S_IRWXU)
            for child in folder.iterdir():
                _remove(child)
        shutil.rmtree(folder, ignore_errors=True)
