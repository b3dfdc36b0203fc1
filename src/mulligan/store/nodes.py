"""The tree of events. A path is stored as its nodes, each once, and is found again by its last."""

import sqlite3
from functools import lru_cache

from mulligan.core.tree import Event, Path, chain_ids


class Tree:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._node = lru_cache(maxsize=4096)(self._read)

    def put(self, path: Path) -> str | None:
        bodies = [event.to_json() for event in path]
        ids = [None, *chain_ids(bodies)]
        rows = zip(ids[1:], ids[:-1], bodies, strict=True)
        self._db.executemany("INSERT OR IGNORE INTO nodes VALUES (?, ?, ?)", rows)
        return ids[-1]

    def path(self, node: str | None) -> Path:
        events: dict[str, Event] = {}
        while node is not None:
            if node in events:
                raise LookupError(f"node {node} is its own ancestor")
            events[node], node = self._node(node)
        return tuple(reversed(events.values()))

    def _read(self, id: str) -> tuple[Event, str | None]:
        row = self._db.execute("SELECT body, parent FROM nodes WHERE id = ?", (id,)).fetchone()
        if row is None:
            raise LookupError(f"node {id} is missing")
        return Event.model_validate_json(row[0]), row[1]
