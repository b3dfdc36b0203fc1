"""A run as an export may see it. Episodes are redacted before they are rendered, so token ids are too."""

from collections.abc import Iterator
from dataclasses import replace

from mulligan.core.episode import Episode
from mulligan.core.redaction import Redactor
from mulligan.data.pairs import Pair
from mulligan.store import Candidate, Store


class RedactedStore(Store):
    def __init__(self, store: Store, redact: Redactor) -> None:
        vars(self).update(vars(store))
        self._redact = redact

    def episode(self, id: str) -> Episode | None:
        episode = super().episode(id)
        return episode and self._with_family(self._redact(episode), episode)

    def candidates(self) -> Iterator[Candidate]:
        return (replace(candidate, family=self._redact(candidate.family)) for candidate in super().candidates())

    def pair(self, pair: Pair | str) -> Pair | str:
        """Both sides at once, so that what one gives away is hidden in the other too."""
        if isinstance(pair, str):
            return pair
        redacted = self._redact(pair)
        return replace(redacted, chosen=self._with_family(redacted.chosen, pair.chosen))

    def _with_family(self, redacted: Episode, raw: Episode) -> Episode:
        """Weights are looked up by family, so an episode must spell it as its candidate does."""
        task = redacted.task.model_copy(update={"family": self._redact(raw.task.family)})
        return redacted.model_copy(update={"task": task})
