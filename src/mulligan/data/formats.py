"""The rows of each export format."""

from typing import Any

from mulligan.core.episode import Episode
from mulligan.core.skills import Diagnosis
from mulligan.data.examples import Example


def openai_row(example: Example, *, provenance: bool) -> dict[str, Any]:
    episode, trained = example.episode, example.review.trained
    messages = [
        event.message.to_openai() | ({"weight": int(index in trained)} if event.message.role == "assistant" else {})
        for index, event in enumerate(episode.path[: trained[-1] + 1])
        if event.message.content or event.message.role != "system"
    ]
    row: dict[str, Any] = {"messages": messages, "tools": [tool.to_openai() for tool in episode.path[0].tools]}
    if provenance:
        row["meta"] = _provenance(episode) | {"scope": example.review.scope}
    return row


def episode_row(episode: Episode, diagnosis: Diagnosis | None) -> dict[str, Any]:
    messages = [
        event.message.to_openai() | ({"reasoning": event.message.reasoning} if event.message.reasoning else {})
        for event in episode.path
    ]
    return {
        **_provenance(episode),
        **episode.verdict.model_dump(mode="json"),
        "split": episode.split,
        "messages": messages,
        "diagnosis": diagnosis and diagnosis.model_dump(mode="json"),
    }


def _provenance(episode: Episode) -> dict[str, Any]:
    """Names the skill, but never gives its text: an export may go straight to a trainer."""
    fields = {"id", "method", "parent", "branch", "round", "skill", "variant", "model", "environment", "state", "seed"}
    return {
        **episode.model_dump(mode="json", include=fields),
        "task_id": episode.task.id,
        "family": episode.task.family,
        "faults": [fault.kind for fault in episode.faults],
        "judged": episode.verdict.judged,
    }
