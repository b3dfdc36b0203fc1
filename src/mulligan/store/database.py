"""Opening a run's database."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from mulligan.core.errors import MulliganError
from mulligan.core.files import RUN_FILE

FORMAT_VERSION = 1
Mode = Literal["read", "write", "create"]


@contextmanager
def connect(folder: Path, mode: Mode) -> Iterator[sqlite3.Connection]:
    """One command at a time may write to a run. Any number may read it meanwhile."""
    file = folder / RUN_FILE
    if mode == "create":
        folder.mkdir(parents=True, exist_ok=True)
    elif not file.is_file():
        raise MulliganError(f"{folder} is not a run; start one with `mulligan collect {folder} ...`")
    try:
        with ExitStack() as stack:
            if mode != "read":
                stack.enter_context(FileLock(folder / "run.lock", blocking=False))
            db = stack.enter_context(closing(sqlite3.connect(file)))
            _prepare(db, folder, mode)
            yield db
    except Timeout as error:
        raise MulliganError(f"another command is writing to {folder}; wait for it to end") from error
    except sqlite3.DatabaseError as error:
        raise MulliganError(f"cannot use {file}: {error}") from error


def _prepare(db: sqlite3.Connection, folder: Path, mode: Mode) -> None:
    db.execute("PRAGMA trusted_schema = OFF")
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise MulliganError(f"{folder} is in store format {version}, from a newer Mulligan; upgrade to open it")
    if version == 0:
        if mode != "create":
            raise MulliganError(f"{folder} holds no run yet; start one with `mulligan collect {folder} ...`")
        db.execute("PRAGMA journal_mode = WAL")
        db.executescript(f"BEGIN; {files(__package__).joinpath('schema.sql').read_text('utf-8')} COMMIT;")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -131072")  # at most 128 MB, which holds the indexes of a large run
    if mode == "read":
        db.execute("BEGIN")  # one consistent view, even while another command writes
