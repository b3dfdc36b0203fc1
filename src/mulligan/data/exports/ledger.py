"""What became of every candidate of one export."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property

from mulligan.data.balance import Retention, retention_by_family
from mulligan.data.examples import Example, Funnel
from mulligan.store import Candidate, Store


class Ledger:
    def __init__(self, store: Store, on_example: Callable[[Example], None] | None = None) -> None:
        self._store, self._on_example = store, on_example
        self._counts: Counter[str | None] = Counter()
        self._fates: list[tuple[Candidate, str | None]] = []
        self.rows = 0
        self.sources: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """The examples, counted by environment, by model and so on."""

    def reject(self, candidate: Candidate | None, reason: str) -> None:
        self._counts[reason] += 1
        if candidate:
            self._fates.append((candidate, reason))

    def accept(self, candidate: Candidate, example: Example, rows: int) -> None:
        self._counts[None] += 1
        self._fates.append((candidate, None))
        self.rows += rows
        if self._on_example:
            self._on_example(example)
        episode, scope = example.episode, example.review.scope
        sources = {
            "environment": episode.environment,
            "model": episode.model,
            "method": episode.method,
            "kind": example.kind,
            "scope": scope,
            "verdict": "labelled" if episode.verdict.labelled else _source_of_score(example),
        }
        for aspect, value in sources.items():
            self.sources[aspect][value] += 1

    @property
    def funnel(self) -> Funnel:
        return Funnel.of(self._counts)

    @cached_property
    def families(self) -> dict[str, Retention]:
        """To be read once every candidate is in."""
        return retention_by_family(self._store, self._fates)


def _source_of_score(example: Example) -> str:
    if example.episode.verdict.judged:
        return "judged"
    return "logged" if example.review.scope == "recorded" else "verifier"
