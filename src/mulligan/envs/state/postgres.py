"""State in a PostgreSQL database."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from mulligan.envs.resources import Held, require_extra
from mulligan.envs.state.original import Original


def _connect(url: str) -> Any:
    import psycopg

    return psycopg.connect(url)


class Postgres(Original):
    """`db = Postgres(url)` in a class makes `self.db` a psycopg connection to the episode's own clone.

    `connect` takes the clone's URL, and gives what `self.db` holds. `ignore` names tables, or columns as
    `table.column`, that are no part of the state, such as clocks.
    """

    def __init__(self, url: str, *, connect: Callable[[str], Any] = _connect, ignore: Sequence[str] = ()) -> None:
        super().__init__(connect, ignore)
        self._url = url

    def _freeze(self, cleanup: ExitStack) -> str:
        require_extra("postgres", "psycopg")
        from mulligan.envs.state.postgres_server import Server
        from mulligan.envs.state.postgres_tables import content_of, tables_of

        self._server = Server(self._url)
        cleanup.enter_context(self._server.claim())
        self._master = cleanup.enter_context(self._server.frozen())
        with self._server.connect(self._master) as connection:
            self._start = tables_of(connection, self._ignore)
            return content_of(connection, tables_of(connection, ()) if self._ignore else self._start)

    def _copy(self, cleanup: ExitStack) -> Held:
        from mulligan.envs.state.postgres_tables import next_transaction, tables_of

        server = self._server
        name = cleanup.enter_context(server.clone(self._master))
        observer = cleanup.enter_context(server.connect(name))
        since = next_transaction(observer)

        def state() -> object:
            tables = tables_of(observer, self._ignore, self._start, since)
            return {name: table.state for name, table in tables.items()}

        return Held(server.url(name), state=state, shown_as={**server.secrets, name: server.original})
