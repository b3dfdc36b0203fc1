"""Reads the results of tau-bench and of tau2."""

from dataclasses import dataclass
from typing import Any

from mulligan.core.episode import StopReason
from mulligan.data.importers.dialects import read_turns
from mulligan.data.importers.log import Log, LoggedCall, Turn, UnreadableError, listed, mapping, text
from mulligan.data.importers.outcomes import annotate, set_outcome
from mulligan.data.importers.tools import read_reference, read_tools

_TERMINATIONS: dict[str, StopReason] = {
    "user_stop": "answered",
    "agent_stop": "answered",
    "max_steps": "max_turns",
    "context_window_exceeded": "context_full",
    "too_many_errors": "aborted",
    "timeout": "aborted",
    "agent_error": "aborted",
    "user_error": "model_error",
    "infrastructure_error": "environment_error",
    "unexpected_error": "environment_error",
}


def read_tau_bench(record: dict[str, Any]) -> Log:
    info = mapping(record.get("info"))
    log = annotate(Log("tau-bench", read_turns(listed(record["traj"], "traj"))[1]), record)
    actions = listed(mapping(info.get("task")).get("actions"), "actions")
    log.reference = read_reference(action for action in actions if mapping(action).get("name") != "respond")
    if info.get("error") is not None:  # a crash is logged with a reward of 0
        log.passed, log.score, log.stop_reason = None, None, "environment_error"
        log.error = text(info["error"]) or "the episode crashed"
    elif info.get("reward_info"):
        log.stop_reason = "ended" if log.turns and log.turns[-1].role == "tool" else "answered"
    elif "reward_info" in info:  # the environment grades only an episode that is done
        log.stop_reason = "max_turns"
    return log


class Results:
    """What the simulations of a tau2 file share."""

    def __init__(self, fields: dict[str, Any]) -> None:
        info, tasks = mapping(fields.get("info")), fields.get("tasks")
        self.environment, self.agent = mapping(info.get("environment_info")), mapping(info.get("agent_info"))
        self.tasks = {text(task.get("id")): task for task in map(mapping, tasks if isinstance(tasks, list) else ())}


@dataclass(frozen=True)
class Simulation:
    fields: object
    results: Results


def read_tau2(simulation: object, results: Results) -> Log:
    if not isinstance(simulation, dict):
        raise UnreadableError("a simulation must be an object")
    logged = listed(simulation.get("messages"), "messages")
    messages = [m for entry in logged for m in listed(mapping(entry).get("tool_messages"), "results") or [entry]]
    log = annotate(Log("tau2", read_turns(messages)[1]), simulation)
    log.family, log.model = text(results.environment.get("domain_name")), text(results.agent.get("llm"))
    log.tools = read_tools(list(mapping(results.environment.get("tool_defs")).values()))

    # A solo agent has no user: it reads a ticket in its system prompt, and makes the user's calls too.
    task, solo = results.tasks.get(log.task_id, {}), "solo" in text(results.agent.get("implementation"))
    log.prompt = text(task.get("ticket")) if solo else ""
    log.definition = {"tau2": task, "solo": solo}
    if solo and log.turns[-1:] == [Turn("assistant", "###STOP###")]:  # how tau2 writes down a call to `done`
        log.turns[-1] = Turn("assistant", calls=[LoggedCall("", "done", {})])
    if system := "\n\n".join(filter(None, (text(results.environment.get("policy")), log.prompt))):
        log.turns.insert(0, Turn("system", system))
    actions = listed(mapping(task.get("evaluation_criteria")).get("actions"), "actions")
    log.reference = read_reference(action for action in actions if solo or mapping(action).get("requestor") != "user")

    reward, termination = mapping(simulation.get("reward_info")), text(simulation.get("termination_reason"))
    log.stop_reason = _TERMINATIONS.get(termination)
    if log.stop_reason in ("model_error", "environment_error"):
        log.error = f"the simulation ended with {termination}"
    else:
        set_outcome(log, None, reward.get("reward"))
        log.judged = "NL_ASSERTION" in listed(reward.get("reward_basis"), "reward_basis")
    return log
