"""Pairing a bad path with a good one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.episode import FINISHED
from mulligan.methods.agent_r.trajectory import Trajectory


@dataclass(frozen=True)
class Pair:
    bad: Trajectory
    good: Trajectory
    fork: int
    """The first step in which they differ."""


def next_pair(trajectories: Sequence[Trajectory], taken: Sequence[Pair], alpha: float, margin: float) -> Pair | None:
    """The bad path that has been used least, with the good path that stays with it longest."""
    used = {(pair.bad.actions, pair.good.actions) for pair in taken}
    uses = Counter(pair.bad.actions for pair in taken)
    goods = [path for path in trajectories if path.reward >= alpha and path.episode.verdict.stop_reason in FINISHED]
    for bad in sorted(trajectories, key=lambda path: uses[path.actions]):
        pairs = [
            Pair(bad, good, fork)
            for good in goods
            if round(good.reward - bad.reward, 9) > margin  # in floating point, 0.9 - 0.7 > 0.2
            and (bad.actions, good.actions) not in used
            and (fork := bad.shared_steps(good)) < min(len(bad), len(good))
        ]
        if pairs:
            return max(pairs, key=lambda pair: (pair.fork, pair.good.reward, -len(pair.good)))
    return None
