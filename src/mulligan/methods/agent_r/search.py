"""Monte Carlo tree search, one rollout at a time. Stored rollouts are read back, so a search resumes for free."""

from collections.abc import Iterator
from itertools import repeat

from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.methods.agent_r.trajectory import Trajectory
from mulligan.methods.agent_r.tree import Node
from mulligan.methods.attempt import Attempt
from mulligan.rollout.branching import Branch
from mulligan.rollout.session import Snapshot


class Search:
    """One failure's tree. It starts at the task, under the failure's faults, and the failure is its first path."""

    def __init__(self, attempt: Attempt, settings: AgentRSettings) -> None:
        self.alpha = settings.alpha_in(attempt.job.round)
        self.trajectories = [Trajectory.of(attempt.failure)]
        self.snapshots: dict[str, Snapshot] = {}
        self._attempt = attempt
        self._root = Node(self.trajectories[0])
        self._root.backpropagate(self.trajectories[0])
        self._starts = self._plan(settings)

    @property
    def calls(self) -> int:
        return sum(trajectory.episode.usage.calls for trajectory in self.trajectories[1:])

    def next_start(self) -> Node | None:
        """Where the next rollout starts, or None when the search is over."""
        return next(self._starts, None)

    async def roll_out(self, node: Node) -> bool:
        """Its first turn expands the node, and the rest is the simulation. False if it could not be scored."""
        job, branch = self._attempt.job, self._branch(node)
        episode = job.stored(branch.origin) or await job.run(branch, self._attempt.briefing)
        decision = job.store.review(episode.id)
        if decision is None or decision.rejection == "unscored":
            return False
        self.trajectories.append(Trajectory.of(episode))
        self._root.backpropagate(self.trajectories[-1])
        return True

    def _plan(self, settings: AgentRSettings) -> Iterator[Node]:
        """It is lazy, so each selection sees all the rollouts before it."""
        for _ in range(settings.iterations):
            if (node := self._root.select(settings.exploration, settings.depth)) is None:
                return
            node.expanded = True
            yield from repeat(node, settings.width)

    def _branch(self, node: Node) -> Branch:
        attempt, failure = self._attempt, self._attempt.failure
        mistaken = attempt.after_wrong_turn()
        origin = attempt.job.origin(
            f"{attempt.origin.method}-search",
            failure.task,
            "train",
            failure.seed,
            len(self.trajectories),
            parent=node.first.episode.id,
            faults=failure.faults,
            keeps_mistake=bool(mistaken) and node.history[: len(mistaken)] == mistaken,
        )
        return Branch(origin, node.history, snapshots=self.snapshots, least_score=self.alpha)
