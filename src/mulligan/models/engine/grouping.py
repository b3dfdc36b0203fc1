"""Arranging a forward pass into a few rectangles of attention, with little padding and each shared prefix read once."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

# Costs are counted in keys read from the cache.
_GROUP_COST = 3000  # of launching one more group
_QUERIES_PER_READ = 6  # scoring a key against this many queries costs as much as reading it
_MAX_GROUP_COST = 30_000  # bounds the temporaries
_PREFIX_STEP = 16
_STATIC_TOKENS, _STATIC_KEYS = 256, 2**17  # beyond these, a GPU is busy enough without a graph
_LEAST_STATIC_TOKENS, _LEAST_STATIC_KEYS = 8, 128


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
    widths: tuple[int, int] | None = None
    """How many shared keys and own keys to pad to, where the shape must be one of few."""


def group_spans(spans: Sequence[Span]) -> Iterator[Group]:
    while spans:
        family, spans, shared = _largest_family(spans)
        yield from _split_by_shape(family, shared)


def static_group(spans: Sequence[Span]) -> Group | None:
    """The whole pass as one group whose sizes are powers of two, or None if it is too large.

    Each token is a span of its own, so a pass has the same shape whether or not it also reads a short tool result.
    """
    tokens = _power_of_two(sum(span.count for span in spans), _LEAST_STATIC_TOKENS)
    if tokens > _STATIC_TOKENS:
        return None
    cached = range(min(span.start for span in spans))
    shared = bisect_left(cached, True, key=lambda index: len({span.path[index] for span in spans}) > 1)
    own = _power_of_two(max(len(span.path) for span in spans) - shared, _LEAST_STATIC_KEYS)
    if tokens * own > _STATIC_KEYS:
        return None
    singles = [Span(span.path[: span.start + i + 1], 1, span.row + i) for span in spans for i in range(span.count)]
    singles += [Span(singles[0].path, 1, row) for row in range(len(singles), tokens)]
    return Group(singles, shared, (_power_of_two(shared, _LEAST_STATIC_KEYS), own))


def _power_of_two(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())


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
