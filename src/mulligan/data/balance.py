"""Keeping only successes favours the easy families. This measures by how much, and gives weights that undo it."""

from collections import Counter
from collections.abc import Iterable

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.record import Record
from mulligan.store import Candidate, Store


class Retention(Record):
    attempts: int
    examples: int
    retention: float
    pool_share: float
    """The family's share of the first attempts."""
    example_share: float
    weight: float | None
    """What each example must weigh to restore the pool's mix, or None if the family has no example to weigh."""


def retention_by_family(store: Store, fates: Iterable[tuple[Candidate, str | None]]) -> dict[str, Retention]:
    """`fates` is what `select` gives."""
    attempts: Counter[str] = Counter()
    examples: Counter[str] = Counter()
    for candidate, rejection in fates:
        attempts[candidate.family] += 1
        examples[candidate.family] += rejection is None
    pool = Counter(candidate.family for candidate in store.candidates() if candidate.method in FIRST_ATTEMPTS)
    return retention(pool if pool.keys() >= attempts.keys() else attempts, attempts, examples)


def retention(pool: Counter[str], attempts: Counter[str], examples: Counter[str]) -> dict[str, Retention]:
    """The weights of all the examples average 1."""
    weighable = sum(count for family, count in pool.items() if examples[family])
    return {
        family: Retention(
            attempts=attempts[family],
            examples=examples[family],
            retention=examples[family] / max(attempts[family], 1),
            pool_share=pool[family] / pool.total(),
            example_share=examples[family] / max(examples.total(), 1),
            weight=pool[family] / weighable * examples.total() / examples[family] if examples[family] else None,
        )
        for family in sorted(pool)
    }
