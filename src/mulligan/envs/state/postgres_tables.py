"""A PostgreSQL database as state. The server does the hashing, and only of tables that were written to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psycopg.sql import SQL, Identifier

from mulligan.core.record import digest
from mulligan.envs.state.postgres_server import Connection
from mulligan.envs.state.tables import MOST_ROWS_SHOWN, kept_columns, table_state

_USERS = "nspname !~ '^pg_' AND nspname <> 'information_schema'"
_TABLES = f"""
    SELECT nspname, relname, array_agg(attname::text ORDER BY attnum)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind IN ('r', 'm') AND relispopulated AND attnum > 0 AND NOT attisdropped AND {_USERS}
    AND has_table_privilege(c.oid, 'SELECT') GROUP BY 1, 2 ORDER BY 1, 2"""
# Casts and brackets are left out of definitions, since a dump can spell them differently.
_SCHEMA = f"""
    SELECT concat_ws(' ', table_schema, table_name, column_name, udt_name, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
    UNION ALL SELECT concat_ws(' ', nspname, conname, regexp_replace(
        pg_get_constraintdef(c.oid), '::[a-z ]+|[][() ]', '', 'g'))
        FROM pg_constraint c JOIN pg_namespace n ON n.oid = connamespace WHERE {_USERS}
    UNION ALL SELECT concat_ws(' ', nspname, proname, prosrc)
        FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE {_USERS}
    UNION ALL SELECT regexp_replace(definition, '::[a-z ]+|[][() ]', '', 'g')
        FROM pg_views WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT concat_ws(' ', schemaname, sequencename, last_value) FROM pg_sequences"""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    state: dict[str, object]


def next_transaction(connection: Connection) -> str:
    [(number,)] = connection.execute("SELECT pg_current_xact_id()::xid::text")
    return str(number)


def tables_of(
    connection: Connection, ignore: Sequence[str], start: Mapping[str, Table] | None = None, since: str = ""
) -> dict[str, Table]:
    """A table is as it was at the `start` if it has as many rows, and none is newer than the transaction `since`."""
    tables = {}
    for schema, table, all_columns in connection.execute(_TABLES).fetchall():
        name, source = table if schema == "public" else f"{schema}.{table}", Identifier(schema, table)
        if not (columns := kept_columns(name, all_columns, ignore)):
            continue
        if (was := (start or {}).get(name)) and was.columns == columns:
            query = SQL("SELECT count(*), min(age(xmin)) <= age({}::xid) FROM ONLY {}").format(since, source)
            [(count, is_written)] = connection.execute(query)
            if count == was.state["rows"] and not is_written:
                tables[name] = was
                continue
        tables[name] = Table(columns, _read(connection, source, columns))
    return tables


def content_of(connection: Connection, tables: Mapping[str, Table]) -> str:
    return digest(sorted(connection.execute(_SCHEMA)), {name: table.state for name, table in tables.items()})


def _read(connection: Connection, source: Identifier, columns: Sequence[str]) -> dict[str, object]:
    listed = SQL(", ").join(map(Identifier, columns))
    summed = SQL("SELECT count(*), sum(hashtextextended(ROW({})::text, 0))::text FROM ONLY {}")  # in any order
    [(count, total)] = connection.execute(summed.format(listed, source))
    as_text = SQL(", ").join(SQL("{}::text").format(Identifier(column)) for column in columns)
    values = SQL("SELECT {} FROM ONLY {}").format(as_text, source)
    rows = [] if count > MOST_ROWS_SHOWN else connection.execute(values).fetchall()
    return table_state(count, digest(total), sorted(rows, key=repr))
