"""Agent-R as a repair method. Each try at a failure revises the next pair of its tree."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.methods.agent_r.critique import Critic, Cut
from mulligan.methods.agent_r.pairs import Pair, next_pair
from mulligan.methods.agent_r.revision import cut_of, revise
from mulligan.methods.agent_r.search import Search
from mulligan.methods.attempt import Attempt
from mulligan.rollout.branching import Branch


@dataclass(frozen=True)
class AgentR:
    """It keeps nothing between tries. Each rebuilds its tree from the store, exactly as a resumed run does."""

    settings: AgentRSettings = field(default_factory=AgentRSettings)

    async def __call__(self, attempt: Attempt) -> Branch | str:
        if attempt.number >= self.settings.pairs:
            return "pairs_capped"
        search, critic = Search(attempt, self.settings), Critic(attempt.agent, attempt.failure.seed)
        taken: list[Pair] = []
        calls_left = self.settings.max_calls
        for revision in attempt.earlier:
            if isinstance(pair := await self._find_pair(search, taken, calls_left), str):
                return pair
            taken.append(pair)
            critic.recall(pair, cut_of(revision))
            calls_left -= revision.usage.calls
        if isinstance(pair := await self._find_pair(search, taken, calls_left), str):
            return pair
        cut = await critic.find_cut(pair) if self.settings.revision == "critique" else Cut(len(pair.bad) - 1)
        branch = await revise(attempt, pair, cut, search.snapshots)
        return replace(branch, least_score=search.alpha, spent=branch.spent + critic.usage)

    async def _find_pair(self, search: Search, taken: Sequence[Pair], calls_left: int) -> Pair | str:
        """Search until there is a new pair. `calls_left` has yet to pay for the whole search."""
        settings = self.settings

        def affords(calls: int) -> bool:
            return settings.exhaustive or search.calls + calls <= calls_left

        while True:
            pair = next_pair(search.trajectories, taken, search.alpha, settings.margin)
            if pair and not settings.exhaustive:
                # At worst every step after the fork is judged, and the policy redoes the good path's part.
                return pair if affords(len(pair.bad) + len(pair.good) - 2 * pair.fork) else "over_budget"
            if (node := search.next_start()) is None:
                return pair or "no_pair"
            turns = max(map(len, search.trajectories))
            if not affords(turns - node.depth + turns):  # a rollout is of no use without calls to revise with
                return "over_budget"
            if not await search.roll_out(node):
                return "unscored"
