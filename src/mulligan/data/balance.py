"""Keeping only successes favours the easy families. This measures by how much, and gives weights that undo it."""

from collections import Counter
from collections.abc import Iterable

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.record import Record
from mulligan.data.stats import ROLLOUTS, Fate, supervised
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


def retention_by_family(store: Store, fates: Iterable[Fate]) -> dict[str, Retention]:
    """`fates` is what `select` gives."""
    fates = supervised(fates)
    examples = Counter(candidate.family for candidate, rejection in fates if rejection is None)
    return retention(store.candidates(), (candidate for candidate, _ in fates), examples)


def retention(among: Iterable[Candidate], tried: Iterable[Candidate], examples: Counter[str]) -> dict[str, Retention]:
    """The pool is the first attempts `among` these or, if a family has examples without one, all that were `tried`.

    The weights of all the examples average 1.
    """
    attempts = Counter(candidate.family for candidate in tried if candidate.method != ROLLOUTS)
    firsts = Counter(candidate.family for candidate in among if candidate.method in FIRST_ATTEMPTS)
    pool = firsts if firsts.keys() >= examples.keys() else attempts
    weighable = sum(count for family, count in pool.items() if examples[family])
    return {
        family: Retention(
            attempts=attempts[family],
            examples=examples[family],
            retention=examples[family] / max(attempts[family], 1),
            pool_share=pool[family] / max(pool.total(), 1),
            example_share=examples[family] / max(examples.total(), 1),
            weight=pool[family] / weighable * examples.total() / examples[family] if examples[family] else None,
        )
        for family in sorted(pool | attempts)
    }
