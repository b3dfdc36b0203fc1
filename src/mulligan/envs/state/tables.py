"""A database as state. Every row counts towards a table's digest, and a small table shows its values too."""

from collections.abc import Iterable, Sequence
from typing import Any

from mulligan.envs.resources import matches

MOST_ROWS_SHOWN = 1000
MOST_TEXT_SHOWN = 100_000


def table_state(count: int, digest: str, rows: Sequence[Any]) -> dict[str, object]:
    is_small = count <= MOST_ROWS_SHOWN and len(repr(rows)) <= MOST_TEXT_SHOWN
    return {"rows": count, "digest": digest, "values": rows if is_small else []}


def kept_columns(table: str, columns: Iterable[str], ignore: Sequence[str]) -> list[str]:
    """`ignore` has patterns for `table` or `table.column`."""
    return [] if matches(table, ignore) else [name for name in columns if not matches(f"{table}.{name}", ignore)]
