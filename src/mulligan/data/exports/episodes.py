"""Whole episodes, and where an episode comes from."""

from mulligan.core.contexts import Context, recorded_contexts
from mulligan.core.episode import Episode
from mulligan.core.skills import Diagnosis
from mulligan.core.tree import Event
from mulligan.data.exports.format import Json


def episode_row(episode: Episode, diagnosis: Diagnosis | None) -> Json:
    """There is one message for each event, so that the diagnosis's `message_index` holds."""
    contexts = recorded_contexts(episode.path)
    return {
        **provenance(episode),
        **episode.verdict.model_dump(mode="json"),
        "agent": episode.agent,
        "split": episode.split,
        "recorded": episode.recorded,
        "omission": episode.omission,
        "messages": [_message(event, contexts.get(index)) for index, event in enumerate(episode.path)],
        "tools": [tool.to_openai() for root in episode.path[:1] for tool in root.tools],
        "diagnosis": diagnosis and diagnosis.model_dump(mode="json"),
    }


def provenance(episode: Episode) -> Json:
    """Names the skill, but never gives its text: an export may go straight to a trainer."""
    fields = {"id", "method", "parent", "branch", "round", "skill", "variant", "model", "environment", "state", "seed"}
    return {
        **episode.model_dump(mode="json", include=fields),
        "task_id": episode.task.id,
        "family": episode.task.family,
        "faults": [fault.kind for fault in episode.faults],
        "judged": episode.verdict.judged,
        "labelled": episode.verdict.labelled,
    }


def _message(event: Event, context: Context | None) -> Json:
    marks: Json = {
        "kind": event.kind if event.kind in ("aside", "interrupted", "note") else "",
        "reasoning": event.message.reasoning,
        "malformed": event.message.malformed,
        "by_loop": event.author == "loop",
    }
    if context:
        messages, tools = ([part.to_openai() for part in parts] for parts in (context.messages, context.tools))
        marks["context"] = {"messages": messages, "tools": tools}
    return event.message.to_openai() | {name: mark for name, mark in marks.items() if mark}
