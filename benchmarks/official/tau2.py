"""tau2's verdict, from its own tasks, environments and `evaluate_simulation`."""

import sys
from functools import cache
from importlib import import_module
from unittest.mock import Mock, patch

from mulligan.core.episode import Episode
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory

ENVS = ["tau2:telecom-solo", "tau2:airline", "tau2:retail"]
"""Telecom with a user needs a second player, so `benchmarks.gold_with_user` checks it."""


def tasks(factory: EnvironmentFactory) -> list[Task]:
    """Without their users, who have nothing to do but talk: the agent's first words end the episode."""
    return [task.model_copy(update={"user": None}) for task in factory.tasks("train") + factory.tasks("test")]


async def official_verdict(task: Task, episode: Episode) -> bool:
    # Grading calls no model, but its imports reach the module that needs litellm.
    sys.modules.setdefault("tau2.utils.llm_utils", Mock())
    phone = import_module("tau2.domains.telecom.user_tools").TelecomUserTools
    name = episode.environment.partition("@")[0].removeprefix("Tau2").lower()
    with patch.object(phone, "default_vpn_details", phone.default_vpn_details.model_copy()):  # a task can spoil it
        return _reward(name.removesuffix("solo"), name.endswith("solo"), task.id, episode) == 1


def _reward(domain: str, solo: bool, task_id: str, episode: Episode) -> float:
    from tau2.config import DEFAULT_MAX_ERRORS
    from tau2.data_model.message import AssistantMessage, ToolCall, UserMessage
    from tau2.data_model.simulation import SimulationRun
    from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation
    from tau2.registry import registry

    task, world = _tasks(domain)[task_id], registry.get_env_constructor(domain)(solo_mode=solo)
    if task.initial_state:
        world.set_state(task.initial_state.initialization_data, task.initial_state.initialization_actions, [])
    messages, ending = [], "max_steps" if episode.verdict.stop_reason == "max_turns" else "user_stop"
    for said in (event.message for event in episode.path if event.author in ("policy", "user")):
        calls = [ToolCall(**call.model_dump(), requestor=said.role) for call in said.tool_calls]
        if solo and said.role == "user":  # the ticket
            continue
        if solo and (not calls or calls[0].name == "done"):
            ending = "agent_stop" if calls else "agent_error"
            break
        speaker = UserMessage if said.role == "user" else AssistantMessage
        messages.append(speaker(role=said.role, content=said.content, tool_calls=calls or None))
        messages += [world.get_response(call) for call in calls]
    if sum(message.role == "tool" and message.error for message in messages) >= DEFAULT_MAX_ERRORS:
        ending = "too_many_errors"
    run = SimulationRun(
        id="", task_id=task_id, start_time="", end_time="", duration=0, termination_reason=ending, messages=messages
    )
    return evaluate_simulation(run, task, EvaluationType.ALL, solo, domain).reward


@cache
def _tasks(domain: str) -> dict:
    return {task.id: task for task in import_module(f"tau2.domains.{domain}.environment").get_tasks("base")}
