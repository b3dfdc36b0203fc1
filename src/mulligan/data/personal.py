"""Counts the personal data in what leaves a run, without keeping or showing it."""

from collections import Counter

from pydantic_core import to_json

from mulligan.core.personal import find_personal, identity
from mulligan.data.examples import Example

_BETWEEN_TEXTS = b'","'
_REMEMBERED = 200_000
_PLURALS = {"email": "emails", "phone": "phone numbers", "credential": "credentials"}


class Tally:
    """How many different values there are of each kind."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._scanned: set[int] = set()

    def add(self, part: object) -> None:
        """Most of a run's text is prompts, tools and results that come again and again, and is scanned once."""
        pieces = {hash(piece): piece for piece in to_json(part, exclude_none=True).split(_BETWEEN_TEXTS)}
        new = pieces.keys() - self._scanned
        text = b"".join(pieces[key] + _BETWEEN_TEXTS for key in new).decode()
        self._seen.update((kind, hash(identity(kind, value))) for kind, value in find_personal(text))
        if len(self._scanned) > _REMEMBERED:
            self._scanned.clear()
        self._scanned |= new

    def add_example(self, example: Example) -> None:
        path = example.episode.path[: max(example.review.trained) + 1]
        self.add([event for event in path if event.kind != "aside"])

    @property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(kind for kind, _ in self._seen).items()))


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{plural} {counts.get(kind, 0)}" for kind, plural in _PLURALS.items())
