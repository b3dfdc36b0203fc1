"""What a run holds, in numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.record import Record
from mulligan.core.spending import Spent
from mulligan.data.examples import Funnel, select
from mulligan.store import Candidate, Store

ROLLOUTS = "grpo"
"""The method of on-policy rollouts."""
Fate = tuple[Candidate, str | None]


class Outcomes(Record):
    episodes: int
    passed: int
    failed: int
    unscored: int

    @classmethod
    def of(cls, counts: Counter[str]) -> "Outcomes":
        return cls(episodes=counts.total(), **{name: counts[name] for name in ("passed", "failed", "unscored")})


class Stats(Outcomes):
    jobs: dict[str, int]
    sampled_tokens: int
    """Of the stored episodes."""
    spending: list[Spent]
    """Every model call, by stage, role and model."""
    stop_reasons: dict[str, int]
    causes: dict[str, int]
    outcomes_by_method: dict[str, Outcomes]
    outcomes_by_family: dict[str, Outcomes]
    """Of the collected and imported episodes."""
    funnel: Funnel
    funnel_by_method: dict[str, Funnel]
    funnel_by_family: dict[str, Funnel]


def compute_stats(store: Store) -> Stats:
    by_method: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_family: defaultdict[str, Counter[str]] = defaultdict(Counter)
    stop_reasons: Counter[str] = Counter()
    sampled_tokens = 0
    for method, family, outcome, stop_reason, episodes, tokens in store.tally():
        by_method[method][outcome] += episodes
        if method in FIRST_ATTEMPTS:
            by_family[family][outcome] += episodes
        stop_reasons[stop_reason] += episodes
        sampled_tokens += tokens

    fates = supervised(select(store))
    return Stats(
        **dict(Outcomes.of(sum(by_method.values(), Counter()))),
        jobs=store.jobs.count_by_stage(),
        sampled_tokens=sampled_tokens,
        spending=store.ledger.spending(),
        stop_reasons=dict(stop_reasons.most_common()),
        causes=store.findings.causes(),
        outcomes_by_method={method: Outcomes.of(counts) for method, counts in by_method.items()},
        outcomes_by_family={family: Outcomes.of(counts) for family, counts in sorted(by_family.items())},
        funnel=Funnel.of(Counter(rejection for _, rejection in fates)),
        funnel_by_method=funnels_by("method", fates),
        funnel_by_family=funnels_by("family", fates),
    )


def supervised(fates: Iterable[Fate]) -> list[Fate]:
    """A rollout is trained on by its reward. It was never meant to be an example, so it is no rejection."""
    return [fate for fate in fates if fate[0].method != ROLLOUTS]


def funnels_by(key: Literal["method", "family"], fates: Iterable[Fate]) -> dict[str, Funnel]:
    groups: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    for candidate, rejection in fates:
        groups[getattr(candidate, key)][rejection] += 1
    return {name: Funnel.of(groups[name]) for name in sorted(groups)}
