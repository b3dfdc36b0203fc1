"""Which episodes go into the file, when not all of them fit."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from mulligan.core.episode import Episode
from mulligan.report.catalogue import Catalogue, Outline, grouped
from mulligan.report.steps import weight_of
from mulligan.store import Store

_VARIED = (("method", "outcome"), ("pattern",), ("fate",), ("family",))
"""The sample draws in turn on the groups that each of these makes."""
_BRANCHES = 8
"""How many of an episode's branches come with it, before every other episode has had its turn."""


class Sample:
    """An episode always comes with those that it branched from."""

    def __init__(self, store: Store, catalogue: Catalogue, limit: int, characters: float) -> None:
        self.episodes: dict[str, Episode] = {}
        self.is_whole = True
        self._store, self._catalogue = store, catalogue
        self._limit, self._room = limit, characters
        self._weighed: set[int] = set()

    def fill(self, wanted: Sequence[Outline], flipped: Sequence[str]) -> None:
        """One episode of each method and pattern goes in whatever the limits, unless the limit is 0."""
        for first, *_ in (*grouped(wanted, "method").values(), *grouped(wanted, "pattern").values()):
            if self._limit:
                self._add(first)
        by_id = {outline.id: outline for outline in wanted}
        draws = [_in_turn(grouped(wanted, *fields).values()) for fields in _VARIED]
        in_turn = _in_turn([*draws, (by_id[id] for id in flipped if id in by_id)])
        for outline in chain(self._with_branches(in_turn, _BRANCHES), self._with_branches(wanted, None)):
            if outline.id not in self.episodes and (len(self.episodes) >= self._limit or self._room <= 0):
                self.is_whole = False
                return
            self._add(outline)

    def _with_branches(self, outlines: Iterable[Outline], most: int | None) -> Iterator[Outline]:
        for outline in outlines:
            yield outline
            yield from self._catalogue.descendants(outline)[:most]

    def _add(self, outline: Outline) -> None:
        for each in self._catalogue.lineage(outline):
            if each.id not in self.episodes and (episode := self._store.episode(each.id)):
                self.episodes[each.id] = episode
                self._room -= weight_of(episode, self._weighed)


def _in_turn(groups: Iterable[Iterable[Outline]]) -> Iterator[Outline]:
    """The first of each group, then the second of each, and so on."""
    return filter(None, chain.from_iterable(zip_longest(*groups)))
