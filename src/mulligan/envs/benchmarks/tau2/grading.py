"""The reward of an episode, from tau2's evaluators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tau2.data_model.message import AssistantMessage
from tau2.data_model.tasks import RewardType
from tau2.evaluator.evaluator_action import ActionEvaluator
from tau2.evaluator.evaluator_communicate import CommunicateEvaluator
from tau2.evaluator.evaluator_env import EnvironmentEvaluator

from mulligan.core.errors import EnvError
from mulligan.envs.benchmarks.tau2.worlds import World


@dataclass(frozen=True)
class Exchange:
    """A call that really ran and its real result, as tau2's messages. A fault can show the agent another."""

    request: Any
    response: Any
    writes: bool


def reward(
    task: Any, exchanges: Sequence[Exchange], words: Sequence[str], new_world: Callable[..., World], *, solo: bool
) -> float:
    """The product of the checks in the task's reward basis."""
    criteria, score = task.evaluation_criteria, 1.0
    basis = set(criteria.reward_basis if criteria else ())
    if basis & {RewardType.DB, RewardType.ENV_ASSERTION}:
        # It runs the calls again, and crashes if a result differs, as a read that shows a random bill id would.
        writes = [message for made in exchanges if made.writes for message in (made.request, made.response)]
        score *= EnvironmentEvaluator.calculate_reward(new_world, task, writes, solo).reward
    if RewardType.ACTION in basis:
        score *= ActionEvaluator.calculate_reward(task, [made.request for made in exchanges]).reward
    if RewardType.COMMUNICATE in basis:
        said = [AssistantMessage(role="assistant", content=text) for text in words]
        score *= CommunicateEvaluator.calculate_reward(task, said).reward
    if score and RewardType.NL_ASSERTION in basis and criteria.nl_assertions:
        raise EnvError(f"task {task.id} passes its other checks, but its reward also needs a model judge")
    return score
