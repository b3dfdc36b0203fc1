"""A stored episode, as Reflexion may see it: what the agent saw, and no reference, state or score."""

from mulligan.core.episode import FINISHED, Episode
from mulligan.core.tree import agent_view, executed_calls, opening_of
from mulligan.methods.reflexion.trial import Trace

_SPEAKERS = {"assistant": "You", "tool": "Result", "user": "User", "system": "System"}


def task_of(episode: Episode) -> str:
    path = episode.path
    system, *prompts = (event.message.content for event in opening_of(path))
    tools = [f"Tool {tool.name}({', '.join(tool.parameters.get('properties', ()))})" for tool in path[0].tools]
    return "\n".join([system, *tools, *prompts]).strip()


def trace_of(episode: Episode) -> Trace:
    path, stop = episode.path, episode.verdict.stop_reason
    log = [
        " ".join(filter(None, [f"{_SPEAKERS[message.role]}:", message.content, *map(str, message.tool_calls)]))
        for index, message in agent_view(path)
        if path[index].kind != "prompt"
    ]
    if stop not in FINISHED:
        log.append(f"(You were stopped here: {stop.replace('_', ' ')}.)")
    return Trace(answer_of(episode), _steps(episode), "\n".join(log))


def answer_of(episode: Episode) -> str:
    """As the verifier takes it: an episode that was stopped short has given none."""
    spoken = (event.message.content for event in reversed(episode.path) if event.kind == "action")
    return next(spoken, "") if episode.verdict.stop_reason in FINISHED else ""


def _steps(episode: Episode) -> list[str]:
    """The calls, or in a text game the moves, each with its result."""
    path = episode.path
    calls = [f"{call.call} gave {call.result}" for call in executed_calls(path)]
    heard = (index for index, event in enumerate(path) if event.kind == "result" and event.message.role == "user")
    return calls or [f"{path[index - 1].message.content} gave {path[index].message.content}" for index in heard]
