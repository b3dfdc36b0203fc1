"""Which examples go into which optimiser step."""

import random
from collections.abc import Sequence
from itertools import pairwise

from mulligan.core.record import derive_seed
from mulligan.core.tokens import TokenExample
from mulligan.training.packing import shared_length

# Examples with one history have correlated gradients, so a full step draws on at least this many groups.
MIN_GROUPS_PER_STEP = 4
# Two examples are kept together only if that saves this share of the shorter one's tokens.
MIN_SAVING = 0.2


def plan_batches(examples: Sequence[TokenExample], *, batch_size: int, epochs: int, seed: int) -> list[list[int]]:
    """The indices of each step's examples. An epoch holds every example once, in shuffled groups."""
    groups = _group_by_history(examples, max_size=batch_size // MIN_GROUPS_PER_STEP)
    batches = []
    for epoch in range(epochs):
        shuffled = random.Random(derive_seed(seed, "batches", epoch)).sample(groups, len(groups))
        order = [index for group in shuffled for index in group]
        batches += [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return batches


def _group_by_history(examples: Sequence[TokenExample], max_size: int) -> list[list[int]]:
    """Join neighbours in sorted order, those with the longest common prefix first."""
    longest_rows = [max((row.ids for row in example), key=len) for example in examples]
    order = sorted(range(len(examples)), key=longest_rows.__getitem__)
    shared = {(a, b): shared_length(longest_rows[a], longest_rows[b]) for a, b in pairwise(order)}
    shared_by_all = min(shared.values(), default=0)  # any batch saves these

    group_of = {index: [index] for index in order}
    for a, b in sorted(shared, key=shared.__getitem__, reverse=True):
        own_tokens = min(len(longest_rows[a]), len(longest_rows[b])) - shared_by_all
        joined = group_of[a] + group_of[b]
        if len(joined) <= max_size and shared[a, b] - shared_by_all > MIN_SAVING * own_tokens:
            group_of.update(dict.fromkeys(joined, joined))
    return [group for index, group in group_of.items() if group[0] == index]
