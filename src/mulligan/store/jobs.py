"""A run's jobs, each identified by the settings that affect its results."""

import json
import logging
import sqlite3
from typing import Any

from mulligan.core.record import digest

log = logging.getLogger(__name__)


def job_id(stage: str, settings: dict[str, Any]) -> str:
    return digest(stage, settings)


class Jobs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def start(self, stage: str, settings: dict[str, Any], address: dict[str, Any]) -> str:
        """The id of the job with these settings, which is new unless the same ones were used before."""
        job = job_id(stage, settings)
        settings = json.loads(json.dumps(settings))
        earlier = [old for old in self._latest("settings", stage) if old.get("round") == settings.get("round")]
        if earlier and settings not in earlier:
            changed = [key for key in settings | earlier[0] if earlier[0].get(key) != settings.get(key)]
            log.info("Starting a new %s job, since these settings differ: %s.", stage, ", ".join(changed))
        with self._db:
            self._db.execute(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, (SELECT coalesce(max(started), 0) + 1 FROM jobs)) "
                "ON CONFLICT DO UPDATE SET address = excluded.address, started = excluded.started",
                (job, stage, json.dumps(settings), json.dumps(address)),
            )
        return job

    def last_address(self, stage: str) -> dict[str, Any] | None:
        return next(iter(self._latest("address", stage)), None)

    def count_by_stage(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT stage, count(*) FROM jobs GROUP BY stage ORDER BY min(rowid)"))

    def _latest(self, column: str, stage: str) -> list[dict[str, Any]]:
        rows = self._db.execute(f"SELECT {column} FROM jobs WHERE stage = ? ORDER BY started DESC", (stage,))
        return [json.loads(text) for (text,) in rows]
