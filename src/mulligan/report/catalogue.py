"""Every episode of a run in outline, which is enough to count them and to choose among them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.data.examples import select
from mulligan.data.stats import supervised
from mulligan.store import Store

EXAMPLE = "example"
PatternKey = tuple[str, str]
"""A cause and a pattern."""
_NOTHING_FOUND = ("unknown", "no evidence for any turn")


@dataclass(slots=True)
class Outline:
    id: str
    method: str
    outcome: str
    task: str
    family: str
    parent: str | None
    fate: str = ""
    """`EXAMPLE`, or why it is none. Empty if it was no candidate."""
    pattern: PatternKey | None = None
    verified: bool = False
    """Evidence has confirmed its diagnosis."""

    @property
    def is_failure(self) -> bool:
        return self.method in FIRST_ATTEMPTS and self.outcome == "failed"


class Catalogue:
    def __init__(self, store: Store) -> None:
        self.outlines = {row[0]: Outline(*row) for row in sorted(store.outlines())}
        """In the order of their ids, which are hashes."""
        fates = list(select(store))
        self.fates = supervised(fates)
        self._children = grouped(self.outlines.values(), "parent")
        for candidate, rejection in fates:
            if outline := self.outlines.get(candidate.id):
                outline.fate = rejection or EXAMPLE
        for outline in self.outlines.values():
            if outline.method in FIRST_ATTEMPTS and outline.outcome != "passed":
                _add_pattern(outline, store)
        patterns: dict[PatternKey, list[Outline]] = grouped(self.outlines.values(), "pattern")
        self.patterns = dict(sorted(patterns.items(), key=lambda item: (-len(item[1]), item[0])))
        """The most common first."""

    def lineage(self, outline: Outline) -> list[Outline]:
        """From the root of its tree down to the episode itself."""
        line = {outline.id: outline}
        while outline.parent in self.outlines and outline.parent not in line:
            outline = self.outlines[outline.parent]
            line[outline.id] = outline
        return list(reversed(line.values()))

    def descendants(self, outline: Outline) -> list[Outline]:
        """Examples first, then other passes."""
        found = [outline]
        for each in found:
            found += (child for child in self._children.get(each.id, ()) if child is not outline)
        return sorted(found[1:], key=lambda each: (each.fate != EXAMPLE, each.outcome != "passed"))


def grouped(outlines: Iterable[Outline], *fields: str) -> dict[Any, list[Outline]]:
    """By the value of these fields, without the episodes for which it is None."""
    groups, key = defaultdict(list), attrgetter(*fields)
    for outline in outlines:
        groups[key(outline)].append(outline)
    return {value: members for value, members in groups.items() if value is not None}


def _add_pattern(outline: Outline, store: Store) -> None:
    if found := store.findings.diagnosis(outline.id):
        outline.pattern, outline.verified = (found.cause, found.pattern), found.status == "verified"
    elif outline.is_failure and store.findings.basis(outline.id):
        outline.pattern = _NOTHING_FOUND
