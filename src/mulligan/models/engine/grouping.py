"""Arranging a forward pass into a few rectangles of attention, with little padding and each shared prefix read once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# Costs are counted in keys read from the cache.
_GROUP_COST = 3000  # of launching one more group
_QUERIES_PER_READ = 6  # scoring a key against this many queries costs as much as reading it
_MAX_GROUP_COST = 30_000  # bounds the temporaries
_PREFIX_STEP = 16


@dataclass(frozen=True)
class Span:
    """The last `count` tokens of `path`, which a forward pass computes in its rows from `row` on."""

    path: Sequence[int]
    count: int
    row: int

    @property
    def start(self) -> int:
        return len(self.path) - self.count


@dataclass(frozen=True)
class Group:
    spans: Sequence[Span]
    shared: int
    """How many leading slots the spans have in common. These come before every query."""


def group_spans(spans: Sequence[Span]) -> Iterator[Group]:
    while spans:
        family, spans, shared = _largest_family(spans)
        yield from _split_by_shape(family, shared)


def _largest_family(spans: Sequence[Span]) -> tuple[Sequence[Span], Sequence[Span], int]:
    """The spans under the prefix that saves the most reading, the other spans, and that prefix's length."""
    # A slot stands for the whole prefix that ends in it.
    ends = Counter(
        (length, span.path[length - 1]) for span in spans for length in range(_PREFIX_STEP, span.start, _PREFIX_STEP)
    )
    saving, length, slot = max(((n * (count - 1), n, slot) for (n, slot), count in ends.items()), default=(0, 0, 0))
    if saving < _GROUP_COST:
        return spans, [], 0
    family: list[Span] = []
    others: list[Span] = []
    for span in spans:
        (family if span.start > length and span.path[length - 1] == slot else others).append(span)
    return family, others, length


def _split_by_shape(spans: Sequence[Span], shared: int) -> Iterator[Group]:
    def cost(count: int, length: int) -> float:
        return length - shared + count * length / _QUERIES_PER_READ

    members: list[Span] = []
    longest, useful = 0, 0.0
    for span in sorted(spans, key=lambda span: (span.count, len(span.path)), reverse=True):
        needed = cost(span.count, len(span.path))
        if members:
            padded = (len(members) + 1) * cost(members[0].count, max(longest, len(span.path)))
            if padded - useful - needed > _GROUP_COST or padded > _MAX_GROUP_COST:
                yield Group(members, shared)
                members, longest, useful = [], 0, 0.0
        members.append(span)
        longest, useful = max(longest, len(span.path)), useful + needed
    yield Group(members, shared)
