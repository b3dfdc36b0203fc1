"""How Agent-R searches, pairs and revises."""

from typing import Annotated, Literal

from pydantic import Field

from mulligan.core.record import Record


class AgentRSettings(Record):
    iterations: int = Field(default=8, gt=0)
    """The most nodes to expand in one tree."""
    width: int = Field(default=4, gt=0)
    """Rollouts from each expanded node."""
    depth: int = Field(default=20, gt=0)
    """A node this many turns from the task is not expanded."""
    exploration: float = Field(default=0.25, ge=0, allow_inf_nan=False)
    """The weight of UCT's bonus for a child with few visits."""
    alpha: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(default=(0.5, 0.7, 1.0), min_length=1)
    """The least reward of a good path, in each round. The last value holds for later rounds."""
    margin: float = Field(default=0.2, ge=0, lt=1)
    """A good path must beat a bad one by more than this to be paired with it."""
    pairs: int = Field(default=4, gt=0)
    """The most pairs to take from one tree. Each is one try at the failure."""
    revision: Literal["critique", "direct"] = "critique"
    """Cut a bad path at the first step that the actor calls bad, or at its end."""
    max_calls: int = Field(default=130, gt=0)
    """Model calls for one tree, critique and revisions included. Work that is not expected to fit is not started."""
    exhaustive: bool = False
    """Run every iteration before taking a pair, and ignore max_calls."""

    def alpha_in(self, round: int) -> float:
        """Rounds count from 1. A repair outside `mulligan run` is in round 0, and takes the first value."""
        return self.alpha[min(max(round, 1), len(self.alpha)) - 1]
