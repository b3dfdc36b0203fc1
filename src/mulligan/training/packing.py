"""Rows of tokens, packed as a trie.

Sorting rows lays their trie out depth first: each row adds only what follows its common prefix with the row before.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mulligan.core.tokens import Row

Indices = NDArray[np.int64]

MIN_TOKENS_PER_PASS = 4096
# Attention copies the keys and values of each path. About this many copies take the memory of one packed token.
PATH_TOKENS_PER_PACKED_TOKEN = 16


@dataclass(frozen=True)
class Branch:
    """The tokens that one row adds to the tree. They are adjacent in the layout, and they end its path."""

    path: Indices
    """Where each token of the row is in the layout."""
    length: int


@dataclass(frozen=True)
class PackedTree:
    ids: Indices
    depths: Indices
    branches: tuple[Branch, ...]
    """In layout order. Together they hold every token once."""
    label_sources: Indices
    """For each label, the token that predicts it. Where rows part, one token predicts several labels."""
    label_ids: Indices
    label_weights: NDArray[np.float64]
    """For each label, the sum of its weights in the rows that train it."""
    row_labels: dict[int, Indices]
    """By a row's index, its labels in order: `logprobs[row_labels[i]]` belongs to the trained tokens of row i."""


def shared_length(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    """The length of the common prefix. Comparing slices is many times as fast as comparing tokens."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def trie_size(rows: Sequence[tuple[int, ...]]) -> int:
    """The tokens in the rows, with each shared prefix counted once."""
    return sum(len(ids) - shared_length(before, ids) for before, ids in pairwise([(), *sorted(rows)]))


def usual_pass(longest_row: int) -> int:
    """Long enough that a long prompt is still shared."""
    return max(MIN_TOKENS_PER_PASS, 2 * longest_row)


def pack(rows: Sequence[Row], tokens_per_pass: int | None = None) -> list[PackedTree]:
    """One tree for each forward pass. Rows that share the most stay together, and a row with no label is in none."""
    passes = plan_passes([(row,) for row in rows], tokens_per_pass)
    return [_build_tree({index: rows[index] for index in indices}) for indices in passes]


def plan_passes(bundles: Sequence[Sequence[Row]], tokens_per_pass: int | None) -> list[list[int]]:
    """The indices of each pass's bundles, in sorted order. The rows of a bundle are never parted."""
    costs = _costs(bundles)
    return _fill(costs, tokens_per_pass or usual_pass(max((cost.longest for cost in costs), default=0)))


def plan_shares(bundles: Sequence[Sequence[Row]], ranks: int, *, sharing: bool = True) -> list[list[int]]:
    """The indices of each rank's bundles: runs of the sorted order, cut so that the largest packs the fewest tokens."""
    costs = _costs(bundles)
    if not sharing:
        costs = [cost._replace(alone=cost.flat, added=cost.flat) for cost in costs]
    limits = range(sum(cost.flat for cost in costs) + 1)
    shares = _fill(costs, bisect_left(limits, True, key=lambda limit: len(_fill(costs, limit)) <= ranks))
    return shares + [[] for _ in range(ranks - len(shares))]


class _Cost(NamedTuple):
    """A bundle's tokens: packed alone, packed after the bundle before it, unpacked, and in its longest row."""

    bundle: int
    alone: int
    added: int
    flat: int
    longest: int


def _costs(bundles: Sequence[Sequence[Row]]) -> list[_Cost]:
    inputs = [sorted(filter(None, map(_input_ids, bundle))) for bundle in bundles]
    costs = []
    previous: tuple[int, ...] = ()
    for rows, index in sorted((rows, index) for index, rows in enumerate(inputs) if rows):
        alone, lengths = trie_size(rows), list(map(len, rows))
        costs.append(_Cost(index, alone, alone - shared_length(previous, rows[0]), sum(lengths), max(lengths)))
        previous = rows[-1]
    return costs


def _fill(costs: Sequence[_Cost], limit: int) -> list[list[int]]:
    runs: list[list[int]] = []
    packed_tokens = path_tokens = 0
    for cost in costs:
        packed_tokens += cost.added
        path_tokens += cost.flat
        if not runs or (cost.added and max(packed_tokens, path_tokens / PATH_TOKENS_PER_PACKED_TOKEN) > limit):
            runs.append([])
            packed_tokens, path_tokens = cost.alone, cost.flat
        runs[-1].append(cost.bundle)
    return runs


def _input_ids(row: Row) -> tuple[int, ...]:
    """What the model must read: the tokens before the last label."""
    last_label = next((index for index in reversed(range(len(row.ids))) if row.weights[index]), 0)
    return row.ids[:last_label]


def _build_tree(sorted_rows: dict[int, Row]) -> PackedTree:
    ids: list[int] = []
    depths: list[int] = []
    branches: list[Branch] = []
    labels: dict[tuple[int, int], int] = {}  # (source, token id) -> the label's number
    row_labels: dict[int, list[int]] = {}
    path: list[int] = []
    previous: tuple[int, ...] = ()
    for index, row in sorted_rows.items():
        inputs = _input_ids(row)
        shared = shared_length(previous, inputs)
        if added := len(inputs) - shared:
            path = [*path[:shared], *range(len(ids), len(ids) + added)]
            grown = branches.pop().length if branches and shared == len(previous) else 0
            branches.append(Branch(_indices(path), grown + added))
            ids += inputs[shared:]
            depths += range(shared, len(inputs))
        trained = (depth for depth in range(1, len(row.ids)) if row.weights[depth])
        row_labels[index] = [labels.setdefault((path[depth - 1], row.ids[depth]), len(labels)) for depth in trained]
        previous = inputs

    weights = np.zeros(len(labels))
    for index, row in sorted_rows.items():
        weights[row_labels[index]] += [weight for weight in row.weights[1:] if weight]
    return PackedTree(
        ids=_indices(ids),
        depths=_indices(depths),
        branches=tuple(branches),
        label_sources=_indices([source for source, _ in labels]),
        label_ids=_indices([token for _, token in labels]),
        label_weights=weights,
        row_labels={index: _indices(numbers) for index, numbers in row_labels.items()},
    )


def _indices(values: Sequence[int]) -> Indices:
    return np.array(values, dtype=np.int64)
