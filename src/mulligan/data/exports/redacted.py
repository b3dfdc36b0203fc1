"""A run as an export may see it. Episodes are redacted before they are rendered, so token ids are too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mulligan.core.episode import Episode
from mulligan.core.errors import DamagedError
from mulligan.core.redaction import Redactor, Values
from mulligan.core.texts import Value
from mulligan.data.pairs import Pair
from mulligan.store import Candidate, Store


class RedactedStore(Store):
    """A task's episodes share their history, so a value that one of them gives away is hidden in all."""

    def __init__(self, store: Store, redact: Redactor) -> None:
        vars(self).update(vars(store))
        self._raw, self._redact = store, redact
        self._found: dict[str, Values] = {}

    def episode(self, id: str) -> Episode | None:
        episode = self._raw.episode(id)
        return episode and self.hide(episode, episode.task.fingerprint)

    def candidates(self) -> Iterator[Candidate]:
        for candidate in self._raw.candidates():  # one that never ran has no episode to find its family in
            yield replace(candidate, family=self._redact(self.hide(candidate.family, candidate.task)))

    def pair(self, pair: Pair | str) -> Pair | str:
        return pair if isinstance(pair, str) else self.hide(pair, pair.chosen.task.fingerprint)

    def hide(self, part: Value, task: str) -> Value:
        """`part` comes from episodes of the task with this fingerprint, or from their diagnoses."""
        if task not in self._found:
            self._found[task] = self._redact.find(self._everything_of(task))
        return self._redact.hide(part, self._found[task])

    def _everything_of(self, task: str) -> Iterator[object]:
        for id in self._raw.episode_ids(task=task):
            with suppress(DamagedError):  # whoever reads that episode itself is told
                yield self._raw.episode(id), self.findings.diagnosis(id)
