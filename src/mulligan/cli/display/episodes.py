"""An episode with its repairs."""

from collections.abc import Iterator
from itertools import takewhile

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    dialogue,
)
from mulligan.core.contexts import Context, known_before, recorded_contexts
from mulligan.core.messages import Message
from mulligan.core.tree import Path
from mulligan.pipeline.commands.show import Reviewed, Shown

_MARGIN = " " * 18


@parts.register
def _(result: Shown) -> Parts:
    yield from _episode(result, start=0)
    if found := result.diagnosis:
        yield f"First wrong turn: {found.message_index}, {found.cause} ({found.status}, from {found.source})."
        yield f"{found.evidence} {found.replay}"
    for branch in result.branches:
        yield ""
        inherited = zip(branch.episode.path[: branch.episode.branch], result.episode.path, strict=False)
        yield from _episode(branch, start=len(list(takewhile(lambda pair: pair[0] == pair[1], inherited))))
    yield "\n* marks a turn that gets loss."


def _episode(shown: Reviewed, start: int) -> Iterator[str]:
    episode, review = shown.episode, shown.review
    fate = f"; {review.rejection or f'accepted ({review.scope})'}" if review else ""
    verdict = f"{episode.verdict.outcome} ({episode.verdict.stop_reason}){fate} {episode.verdict.error}"
    yield f"{episode.id[:8]} {episode.method}, task {episode.task.id}: {verdict}"
    if episode.guidance:
        yield f"  withheld guidance: {episode.guidance}"
    contexts, path = recorded_contexts(episode.path), episode.path
    for index, line in enumerate(dialogue(path, start, trained=review.trained if review else ()), start):
        if index in contexts:
            yield from _changes(contexts[index], _expected(path[:index], contexts))
        if path[index].author == "loop":
            yield f"{_MARGIN}[the agent's loop made this call without the model]"
        yield line


def _expected(before: Path, contexts: dict[int, Context]) -> Context:
    """The context of the next turn, if the loop only adds to the last one."""
    known = known_before(before, {index: context for index, context in contexts.items() if index < len(before)})
    unseen = [event.message for event in before if event.kind == "aside"] + [Message(role="system")]
    return Context(tuple(message for message in known.messages if message not in unseen), known.tools)


def _changes(context: Context, expected: Context) -> Iterator[str]:
    """How a user's own loop changed what the model saw."""
    if context.tools != expected.tools:
        names = ", ".join(tool.name for tool in context.tools) or "no tool"
        yield f"{_MARGIN}[the model saw the loop's own schemas, of {names}]"
    if left_out := sum(message not in context.messages for message in expected.messages):
        yield f"{_MARGIN}[the loop left out or rewrote {left_out} of the messages]"
    for message in context.messages:
        if message not in expected.messages:
            text = " ".join([message.content, *map(str, message.tool_calls)]).replace("\n", f"\n{_MARGIN}")
            yield f"{_MARGIN}[the model saw, as {message.role}: {text}]"
