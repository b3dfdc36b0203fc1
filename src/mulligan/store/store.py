"""Reading and writing a run. Each write is one transaction, so a killed process leaves nothing half stored."""

import json
import pathlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mulligan.core.episode import Episode, History, Origin, Review
from mulligan.core.errors import DamagedError, MulliganError
from mulligan.core.files import RUN_FILE
from mulligan.core.record import digest
from mulligan.core.tasks import Task
from mulligan.core.tree import node_ids
from mulligan.store.database import Mode, connect
from mulligan.store.findings import Findings
from mulligan.store.jobs import Jobs
from mulligan.store.ledger import Ledger
from mulligan.store.nodes import Tree

_EPISODES_PER_COMMIT = 1000
_SHORTEST_ID = 4
# Sampled episodes arrive in any order, so they are sorted. Imports stay as stored, which reads a large run in sequence.
_ORDER = "CASE e.method WHEN 'import' THEN e.rowid END, e.task, e.id"
_EPISODES = "SELECT e.body, t.body, e.leaf FROM episodes e JOIN tasks t ON t.fingerprint = e.task"


@dataclass(frozen=True)
class Candidate:
    id: str
    job: str
    task: str
    method: str
    family: str
    content: str | None
    review: Review


class Store:
    def __init__(self, db: sqlite3.Connection, folder: pathlib.Path) -> None:
        self.folder = folder
        self.jobs = Jobs(db)
        self.findings = Findings(db)
        self.ledger = Ledger(db)
        self._db = db
        self._tree = Tree(db)

    @classmethod
    @contextmanager
    def open(cls, folder: str | pathlib.Path, mode: Mode = "read") -> Iterator["Store"]:
        with connect(pathlib.Path(folder), mode) as db:
            yield cls(db, pathlib.Path(folder))

    @staticmethod
    def exists(folder: pathlib.Path) -> bool:
        return (folder / RUN_FILE).is_file()

    # Episodes

    def add(self, episode: Episode, review: Review | None = None) -> None:
        """Store an episode, in place of an unscored try at the same one."""
        with self._db:
            self._put_episode(episode, review)

    def add_all(self, episodes: Iterable[tuple[Episode, Review]]) -> None:
        """Many to a transaction, without holding them in memory."""
        pending = iter(episodes)
        for first in pending:
            with self._db:
                self._put_episode(*first)
                for later in islice(pending, _EPISODES_PER_COMMIT - 1):
                    self._put_episode(*later)

    def hold_out(self, episode: Episode, review: Review) -> None:
        """Move a stored episode to the test split."""
        with self._db:
            self._db.execute(
                "UPDATE episodes SET split = 'test', body = json_set(body, '$.split', 'test') WHERE id = ?",
                (episode.id,),
            )
            self._put_candidate(episode, review, None)

    def outcome(self, id: str) -> str | None:
        """None if there is no such episode."""
        row = self._db.execute("SELECT outcome FROM episodes WHERE id = ?", (id,)).fetchone()
        return row[0] if row else None

    def episode(self, id: str) -> Episode | None:
        row = self._db.execute(f"{_EPISODES} WHERE e.id = ?", (id,)).fetchone()
        return self._episode(*row) if row else None

    def find(self, id: str, where: str = "") -> Episode:
        """By an id as a person gives it: whole, or enough of its start."""
        rows = self._db.execute("SELECT id FROM episodes WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", (id,)).fetchall()
        if len(id) < _SHORTEST_ID or len(rows) != 1 or not (episode := self.episode(rows[0][0])):
            problem = "does not name just one episode" if rows else "names no episode"
            raise MulliganError(
                f"{where}id {id!r} {problem} of {self.folder}; `export --format episodes` lists the ids"
            )
        return episode

    def branches(self, id: str) -> list[str]:
        """The episodes that branched from this one."""
        rows = self._db.execute(
            "SELECT id FROM episodes WHERE task = (SELECT task FROM episodes WHERE id = ?1)"
            " AND json_extract(body, '$.parent') = ?1 ORDER BY method, rowid",
            (id,),
        )
        return [branch for (branch,) in rows]

    def episode_ids(self, **columns: str | int | None) -> list[str]:
        """Filters are columns of `episodes`, and None matches anything."""
        filters = {column: value for column, value in columns.items() if value is not None}
        where = " AND ".join(["e.job = j.id", *(f"e.{column} = :{column}" for column in filters)])
        rows = self._db.execute(
            f"SELECT e.id FROM episodes e, jobs j WHERE {where} ORDER BY j.rowid, {_ORDER}", filters
        )
        return [id for (id,) in rows]

    def episodes(self, **columns: str | int | None) -> Iterator[Episode]:
        return filter(None, map(self.episode, self.episode_ids(**columns)))

    def tally(self) -> Iterator[tuple[str, str, str, str, int, int]]:
        """Method, family, outcome and stop reason, with their numbers of episodes and of sampled tokens."""
        return self._db.execute(
            "SELECT method, coalesce(json_extract(e.body, '$.task.family'), 'default'), outcome,"
            " json_extract(e.body, '$.verdict.stop_reason'), count(*),"
            " coalesce(sum(json_extract(e.body, '$.usage.sampled_tokens')), 0)"
            " FROM episodes e GROUP BY 1, 2, 3, 4"
        )

    def outlines(self) -> Iterator[tuple[str, str, str, str, str, str | None]]:
        """Each episode's id, method, outcome, task id, family and parent, without reading its path."""
        return self._db.execute(
            "SELECT id, method, outcome, json_extract(body, '$.task.id'),"
            " coalesce(json_extract(body, '$.task.family'), 'default'), json_extract(body, '$.parent') FROM episodes"
        )

    def settings_of(self, stage: str) -> dict[str, dict[str, Any]]:
        """By job, oldest first."""
        rows = self._db.execute("SELECT id, settings FROM jobs WHERE stage = ? ORDER BY rowid", (stage,))
        return {job: json.loads(settings) for job, settings in rows}

    def held_out_tasks(self) -> set[str]:
        return {task for (task,) in self._db.execute("SELECT task FROM episodes WHERE split != 'train'")}

    def is_intact(self, episode: Episode) -> bool:
        """Whether the episode's task and events still hash to the ids that they were stored under."""
        stored = self._db.execute("SELECT task, leaf FROM episodes WHERE id = ?", (episode.id,)).fetchone()
        return bool(stored == (episode.task.fingerprint, node_ids(episode.path)[-1] if episode.path else None))

    def _put_episode(self, episode: Episode, review: Review | None) -> None:
        # Tasks with one content share a row, so the id and family that this episode knows its task by stay with it.
        body = episode.model_dump_json(
            exclude={"task": {"prompt", "data", "user"}, "path": True}, exclude_defaults=True
        )
        task, leaf = self._put_task(episode.task), self._tree.put(episode.path)
        columns = (episode.split, episode.method, episode.verdict.outcome)
        self._db.execute(
            "REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (episode.id, episode.job, task, leaf, *columns, body),
        )
        if review:
            self._put_candidate(episode, review, None if review.rejection else digest(leaf, review.trained))

    def _episode(self, body: str, task: str, leaf: str | None) -> Episode:
        try:
            fields = json.loads(body)
            fields["task"] |= json.loads(task)
            episode = Episode(**fields, path=self._tree.path(leaf))
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedError(
                f"{self.folder} is damaged: {str(error).splitlines()[0]}; restore it from a copy"
            ) from error
        return self.findings.as_labelled(episode)

    # Candidates

    def reject(self, origin: Origin, review: Review) -> None:
        """Count a candidate that was turned down before it ran."""
        with self._db:
            self._put_task(origin.task)
            self._put_candidate(origin, review, None)

    def put_review(self, episode: Episode, review: Review) -> None:
        """Decide anew on a stored episode."""
        content = None if review.rejection else digest(node_ids(episode.path)[-1], review.trained)
        with self._db:
            self._put_candidate(episode, review, content)

    def review(self, id: str) -> Review | None:
        row = self._db.execute("SELECT body FROM candidates WHERE id = ?", (id,)).fetchone()
        return Review.model_validate_json(row[0]) if row else None

    def candidates(self) -> Iterator[Candidate]:
        """Among duplicates the first is the example, so a method comes before its control."""
        rows = self._db.execute(
            "SELECT e.id, job, task, method, family, content, body FROM candidates e JOIN jobs j ON j.id = job"
            f" ORDER BY j.rowid, method GLOB 'retry*', method DESC, {_ORDER}"
        )
        for id, job, task, method, family, content, body in rows:
            yield Candidate(id, job, task, method, family, content, Review.model_validate_json(body))

    def _put_candidate(self, origin: Origin, review: Review, content: str | None) -> None:
        columns = (origin.task.fingerprint, origin.method, origin.task.family, content)
        self._db.execute(
            "REPLACE INTO candidates VALUES (?, ?, ?, ?, ?, ?, ?)",
            (origin.id, origin.job, *columns, review.to_json()),
        )

    # Erroneous histories

    def freeze_history(self, environment: str, task: Task, history: History | None) -> None:
        body = history and history.model_dump_json(exclude={"path"}, exclude_defaults=True)
        with self._db:
            leaf = history and self._tree.put(history.path)
            self._db.execute(
                "INSERT INTO histories VALUES (?, ?, ?, ?)", (self._put_task(task), environment, leaf, body)
            )

    def histories(self, environment: str) -> dict[str, History | None]:
        """By task fingerprint."""
        rows = self._db.execute("SELECT task, leaf, body FROM histories WHERE environment = ?", (environment,))
        return {task: body and History(**json.loads(body), path=self._tree.path(leaf)) for task, leaf, body in rows}

    def _put_task(self, task: Task) -> str:
        fingerprint, content = task.fingerprint, task.model_dump_json(exclude={"id", "family"}, exclude_defaults=True)
        self._db.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?)", (fingerprint, content))
        return fingerprint
