"""The search tree: every rollout so far, merged wherever they make the same actions."""

from dataclasses import dataclass, field
from math import log, sqrt

from mulligan.core.tree import Path
from mulligan.methods.agent_r.trajectory import Trajectory


@dataclass
class Node:
    first: Trajectory
    """The first path that came here. Its history stands for the node."""
    depth: int = 0
    visits: int = 0
    total_reward: float = 0.0
    expanded: bool = False
    children: dict[str, "Node"] = field(default_factory=dict)

    @property
    def history(self) -> Path:
        return self.first.before(self.depth) if self.depth else ()

    def backpropagate(self, trajectory: Trajectory) -> None:
        """Called on the root. Adds the nodes that are new, and the reward to every node on the way."""
        passed = [self]
        for depth, action in enumerate(trajectory.actions, 1):
            passed.append(passed[-1].children.setdefault(action, Node(trajectory, depth)))
        for node in passed:
            node.visits += 1
            node.total_reward += trajectory.reward

    def select(self, exploration: float, max_depth: int) -> "Node | None":
        """The node to expand: down by UCT, past any subtree that has nothing left. Ties go to the older child."""
        if self.depth >= max_depth or 0 < self.depth == len(self.first):
            return None
        if not self.expanded:
            return self

        def uct(child: Node) -> float:
            return child.total_reward / child.visits + exploration * sqrt(log(self.visits) / child.visits)

        ranked = sorted(self.children.values(), key=uct, reverse=True)
        return next(filter(None, (child.select(exploration, max_depth) for child in ranked)), None)
