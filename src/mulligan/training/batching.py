"""Which examples go into which optimiser step."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mulligan.core.record import derive_seed
from mulligan.core.tokens import TokenExample
from mulligan.training.packing import shared_length, trie_size

# Examples with one history have correlated gradients, so a full step draws on at least this many groups.
MIN_GROUPS_PER_STEP = 4
# Two examples are kept together only if that saves this share of the shorter one's tokens.
MIN_SAVING = 0.2
# Steps keep to one tool set only if that saves this share of an epoch's tokens.
MIN_SAVING_BY_TOOL_SET = 0.25

Ids = tuple[int, ...]
Group = list[int]


class Source(NamedTuple):
    """Names for an example's task and its tool set."""

    task: str
    tools: str


def plan_batches(
    examples: Sequence[TokenExample], *, batch_size: int, epochs: int, seed: int, sources: Sequence[Source] = ()
) -> list[list[int]]:
    """The indices of each step's examples. An epoch holds every example once, in shuffled groups.

    With `sources`, and where that saves much, a step's groups have one tool set. The steps are still shuffled.
    """
    rows = [max((row.ids for row in example), key=len) for example in examples]
    groups = _group_by_history(rows, max_size=batch_size // MIN_GROUPS_PER_STEP)

    def epoch(number: int, places: dict[int, int]) -> list[list[int]]:
        rng = random.Random(derive_seed(seed, "batches", number))
        shuffled = sorted(rng.sample(groups, len(groups)), key=lambda group: places.get(group[0], -1))
        order = [index for group in shuffled for index in group]
        batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        return rng.sample(batches, len(batches)) if places else batches

    def tokens(places: dict[int, int]) -> int:
        return sum(trie_size([rows[index] for index in batch]) for batch in epoch(0, places))

    places = _tool_set_places(groups, rows, sources) if len({source.tools for source in sources}) > 1 else {}
    if places and tokens(places) > (1 - MIN_SAVING_BY_TOOL_SET) * tokens({}):
        places = {}
    return [batch for number in range(epochs) for batch in epoch(number, places)]


def _group_by_history(rows: Sequence[Ids], max_size: int) -> list[Group]:
    """Join neighbours in sorted order, those with the longest common prefix first."""
    order = sorted(range(len(rows)), key=rows.__getitem__)
    shared = {(a, b): shared_length(rows[a], rows[b]) for a, b in pairwise(order)}
    shared_by_all = min(shared.values(), default=0)  # any batch saves these

    group_of = {index: [index] for index in order}
    for a, b in sorted(shared, key=shared.__getitem__, reverse=True):
        own_tokens = min(len(rows[a]), len(rows[b])) - shared_by_all
        joined = group_of[a] + group_of[b]
        if len(joined) <= max_size and shared[a, b] - shared_by_all > MIN_SAVING * own_tokens:
            group_of.update(dict.fromkeys(joined, joined))
    return [group for index, group in group_of.items() if group[0] == index]


def _tool_set_places(groups: Sequence[Group], rows: Sequence[Ids], sources: Sequence[Source]) -> dict[int, int]:
    """By a group's first example, its tool set's place in an order that keeps similar sets side by side.

    A set whose groups repeat a few tasks gets no place, since those tasks would fill whole steps.
    """
    by_tools = defaultdict(list)
    for group in sorted(groups, key=lambda group: rows[group[0]]):
        by_tools[sources[group[0]].tools].append(group)
    places: dict[int, int] = {}
    for place, alike in enumerate(by_tools.values()):
        tasks = {sources[index].task for group in alike for index in group}
        if len(tasks) >= min(MIN_GROUPS_PER_STEP, len(alike)):
            places |= {group[0]: place for group in alike}
    return places
