"""What has been found out about stored episodes: diagnoses, and people's labels."""

import sqlite3
from collections.abc import Mapping

from mulligan.core.episode import Episode, Label
from mulligan.core.record import Record
from mulligan.core.skills import Diagnosis


class Basis(Record):
    """What a diagnosis was made with, besides the log."""

    environment: str | None = None
    critic: str | None = None


class Findings:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_diagnosis(self, episode: str, diagnosis: Diagnosis | None, basis: Basis) -> None:
        with self._db:
            body = diagnosis.to_json() if diagnosis else None
            self._db.execute("REPLACE INTO diagnoses VALUES (?, ?, ?)", (episode, basis.to_json(), body))

    def forget_diagnosis(self, episode: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM diagnoses WHERE episode = ?", (episode,))

    def basis(self, episode: str) -> Basis | None:
        """None if the episode has not been diagnosed."""
        row = self._db.execute("SELECT basis FROM diagnoses WHERE episode = ?", (episode,)).fetchone()
        return Basis.model_validate_json(row[0]) if row else None

    def diagnosis(self, episode: str) -> Diagnosis | None:
        row = self._db.execute("SELECT body FROM diagnoses WHERE episode = ?", (episode,)).fetchone()
        return Diagnosis.model_validate_json(row[0]) if row and row[0] else None

    def causes(self) -> dict[str, int]:
        return dict(
            self._db.execute(
                "SELECT coalesce(json_extract(d.body, '$.cause'), 'unknown'), count(*) FROM diagnoses d"
                " JOIN episodes ON id = episode WHERE outcome = 'failed' GROUP BY 1 ORDER BY 2 DESC, 1"
            )
        )

    def add_labels(self, labels: Mapping[str, Label]) -> None:
        """The episode's body keeps its own verdict, so a later label can take an outcome back."""
        with self._db:
            for episode, label in labels.items():
                self._db.execute("REPLACE INTO labels VALUES (?, ?)", (episode, label.to_json()))
                self._db.execute(
                    "UPDATE episodes SET outcome = coalesce(?, json_extract(body, '$.verdict.outcome')) WHERE id = ?",
                    (label.outcome, episode),
                )

    def label(self, episode: str) -> Label | None:
        row = self._db.execute("SELECT body FROM labels WHERE episode = ?", (episode,)).fetchone()
        return Label.model_validate_json(row[0]) if row else None

    def as_labelled(self, episode: Episode) -> Episode:
        label = self.label(episode.id)
        if label is None or label.outcome in (None, episode.verdict.outcome):
            return episode
        verdict = episode.verdict.model_copy(update={"outcome": label.outcome, "labelled": True})
        return episode.model_copy(update={"verdict": verdict})

    def vetoed(self) -> set[str]:
        """Episodes that a person has vetoed, and all that descend from them."""
        rows = self._db.execute(
            "WITH RECURSIVE barred(id, task) AS ("
            " SELECT id, task FROM labels l JOIN episodes ON id = episode WHERE json_extract(l.body, '$.veto')"
            " UNION SELECT e.id, e.task FROM barred b JOIN episodes e"
            " ON e.task = b.task AND json_extract(e.body, '$.parent') = b.id"
            ") SELECT id FROM barred"
        )
        return {id for (id,) in rows}

    def failed_by_label(self) -> set[str]:
        rows = self._db.execute("SELECT episode FROM labels WHERE json_extract(body, '$.outcome') = 'failed'")
        return {id for (id,) in rows}
