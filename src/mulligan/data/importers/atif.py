"""Reads Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from typing import Any

from mulligan.data.importers.chat import read_message
from mulligan.data.importers.log import Log, Turn, listed, mapping, text
from mulligan.data.importers.outcomes import annotate
from mulligan.data.importers.tools import read_tools


def read_atif(record: dict[str, Any]) -> Log:
    agent = mapping(record.get("agent"))
    turns = [turn for step in listed(record.get("steps"), "steps") for turn in _step(mapping(step))]
    log = annotate(Log("atif", turns, read_tools(agent.get("tool_definitions"))), record)
    log.model = text(agent.get("model_name"))
    return log


def _step(step: dict[str, Any]) -> Iterator[Turn]:
    """A step holds a turn together with its results."""
    for turn in read_message(step | {"role": step.get("source"), "content": step.get("message")}):
        turn.context_only = bool(step.get("is_copied_context"))
        yield turn
    for result in map(mapping, listed(mapping(step.get("observation")).get("results"), "results")):
        content = result.get("content")
        if content is None and result.get("subagent_trajectory_ref"):
            content = [{"type": "subagent_trajectory_file"}]
        call = {"role": "tool", "tool_call_id": result.get("source_call_id"), "content": content}
        yield from read_message(mapping(result.get("extra")) | call)
