"""Which cache slot holds which token: a trie with one node, and one slot, for each token."""

from collections import OrderedDict
from collections.abc import Sequence

_ROOT = -1


class PrefixCache:
    """A *path* is the list of slots for a sequence's first tokens. Its slots are safe from eviction until released."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: dict[tuple[int, int], int] = {}  # (parent's slot, token) -> slot
        self._edges: dict[int, tuple[int, int]] = {}  # the inverse
        self._holders: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently used first

    @property
    def available(self) -> int:
        return self._capacity - len(self._holders)

    def follow(self, path: list[int], ids: Sequence[int]) -> None:
        """Extend `path` along `ids` for as long as the tokens are cached."""
        slot = path[-1] if path else _ROOT
        for token in ids[len(path) :]:
            if (child := self._slots.get((slot, token))) is None:
                return
            slot = child
            self._idle.pop(slot, None)
            self._holders[slot] = self._holders.get(slot, 0) + 1
            path.append(slot)

    def grow(self, path: list[int], tokens: Sequence[int]) -> None:
        """Extend `path` with new slots, which the caller must fill. There must be enough `available`."""
        for token in tokens:
            edge = (path[-1] if path else _ROOT, token)
            slot = len(self._edges) if len(self._edges) < self._capacity else self._evict()
            self._slots[edge], self._edges[slot], self._holders[slot] = slot, edge, 1
            path.append(slot)

    def release(self, path: Sequence[int]) -> None:
        for slot in reversed(path):  # children go idle before their parents, so only leaves are evicted
            self._holders[slot] -= 1
            if not self._holders[slot]:
                del self._holders[slot]
                self._idle[slot] = None

    def _evict(self) -> int:
        slot, _ = self._idle.popitem(last=False)
        del self._slots[self._edges[slot]]
        return slot
