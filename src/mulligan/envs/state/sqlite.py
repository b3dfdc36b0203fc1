"""State in a SQLite file."""

import hashlib
import marshal
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.envs.resources import Held
from mulligan.envs.state.original import Original
from mulligan.envs.state.scratch import folder_in, scratch_folder
from mulligan.envs.state.tables import MOST_ROWS_SHOWN, kept_columns, table_state

SIDECARS = ("-wal", "-journal", "-shm")
_TRIES = 5


def _connect(file: str | Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, check_same_thread=False)  # async tools run on another thread than plain ones
    connection.execute("PRAGMA synchronous = OFF")  # a copy need not outlive a crash, so no write waits for the disk
    return connection


class SQLite(Original):
    """`db = SQLite("shop.db")` in a class makes `self.db` a connection to the episode's own copy.

    `connect` takes the copy's path, and gives what `self.db` holds. `ignore` names tables, or columns as
    `table.column`, that are no part of the state, such as clocks.
    """

    def __init__(
        self, file: str | PathLike[str], *, connect: Callable[[str], Any] = _connect, ignore: Sequence[str] = ()
    ) -> None:
        super().__init__(connect, ignore)
        self._file = Path(file).expanduser()

    def _freeze(self, cleanup: ExitStack) -> str:
        original = (self.home / self._file).resolve()
        if not original.is_file():
            raise MulliganError(f"there is no database {original}; check the path")
        self._master = cleanup.enter_context(scratch_folder()) / original.name
        try:
            copy_database(original, self._master)
            with closing(_connect(self._master)) as connection:
                self._start = tables_of(connection, self._ignore)
                return content_of(connection, None if self._ignore else self._start)
        except sqlite3.DatabaseError as error:
            raise MulliganError(f"cannot read {original}: {error}") from None

    def _copy(self, cleanup: ExitStack) -> Held:
        file = cleanup.enter_context(folder_in(self._master.parent)) / self._master.name
        shutil.copyfile(self._master, file)
        observer = cleanup.enter_context(closing(_connect(file)))
        known = {_version(observer): self._start}

        def state() -> object:
            if (version := _version(observer)) not in known:
                known.clear()
                known[version] = tables_of(observer, self._ignore)
            return known[version]

        return Held(str(file), str(file), state, shown_as={str(file.parent): "/workspace"})


def is_database(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def copy_database(original: Path, copy: Path) -> None:
    """As plain files, since SQLite writes beside a database in WAL mode even when it opens it read-only."""
    pairs = [(Path(f"{original}{end}"), Path(f"{copy}{end}")) for end in ("", "-wal", "-journal")]

    def stamps() -> list[object]:
        return [file.exists() and (file.stat().st_size, file.stat().st_mtime_ns) for file, _ in pairs]

    for _ in range(_TRIES):
        try:
            before = stamps()
            for source, target in pairs:
                target.unlink(missing_ok=True)
                if source.exists():
                    shutil.copyfile(source, target)
            if stamps() == before:
                with closing(_connect(copy)) as connection:  # opening and closing it folds the log into the file
                    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
                return
        except FileNotFoundError:  # a transaction ended meanwhile
            continue
    raise MulliganError(f"{original} keeps changing while it is copied; stop what writes to it, or use a backup")


def content_of(connection: sqlite3.Connection, tables: object = None) -> str:
    """A digest of the schema and every row, whatever the layout of the file."""
    schema = connection.execute("SELECT sql FROM sqlite_master ORDER BY name").fetchall()
    return digest(schema, tables or tables_of(connection))


def tables_of(connection: sqlite3.Connection, ignore: Sequence[str] = ()) -> dict[str, object]:
    # A virtual table has no pages and may need an extension; its rows are in ordinary tables.
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 ORDER BY name")
    tables: dict[str, object] = {}
    for (table,) in names.fetchall():
        is_key = dict(connection.execute("SELECT name, pk FROM pragma_table_info(?)", [table]))
        if not table.startswith("sqlite_") and (columns := kept_columns(table, is_key, ignore)):
            key = sorted((name for name in is_key if is_key[name]), key=is_key.__getitem__)
            order = key if key and set(key) <= set(columns) else columns
            query = f"SELECT {_listed(columns)} FROM {_listed([table])} ORDER BY {_listed(order)}"
            tables[table] = _table(connection, query)
    return tables


def _table(connection: sqlite3.Connection, query: str) -> object:
    connection.text_factory = bytes  # nothing is decoded just to be hashed
    cursor, hashed, count = connection.execute(query), hashlib.blake2b(digest_size=12), 0
    while rows := cursor.fetchmany(MOST_ROWS_SHOWN):
        hashed.update(marshal.dumps(rows, 2))  # later versions of the format depend on reference counts
        count += len(rows)
    connection.text_factory = partial(str, errors="replace")
    rows = [] if count > MOST_ROWS_SHOWN else connection.execute(query).fetchall()
    return table_state(count, hashed.hexdigest(), [[None if type(c) is bytes else c for c in row] for row in rows])


def _listed(names: Sequence[str]) -> str:
    return ", ".join('"' + name.replace('"', '""') + '"' for name in names)


def _version(observer: sqlite3.Connection) -> int:
    """It changes whenever another connection commits."""
    return int(observer.execute("PRAGMA data_version").fetchall()[0][0])
