"""How a user's own loop changed what the model saw, in words."""

from collections.abc import Iterator

from mulligan.core.contexts import Context, known_before, recorded_contexts
from mulligan.core.messages import Message
from mulligan.core.tree import Path


def loop_notes(path: Path) -> dict[int, list[str]]:
    """By the index of the turn that they are about."""
    contexts = recorded_contexts(path)
    notes = {index: list(_changes(context, _expected(path[:index], contexts))) for index, context in contexts.items()}
    unasked = (index for index, event in enumerate(path) if event.author == "loop")
    return notes | {index: ["the agent's loop made this call without the model"] for index in unasked}


def _expected(before: Path, contexts: dict[int, Context]) -> Context:
    """The context of the next turn, if the loop only adds to the last one."""
    known = known_before(before, {index: context for index, context in contexts.items() if index < len(before)})
    unseen = [event.message for event in before if event.kind == "aside"] + [Message(role="system")]
    return Context(tuple(message for message in known.messages if message not in unseen), known.tools)


def _changes(context: Context, expected: Context) -> Iterator[str]:
    if context.tools != expected.tools:
        names = ", ".join(tool.name for tool in context.tools) or "no tool"
        yield f"the model saw the loop's own schemas, of {names}"
    if left_out := sum(message not in context.messages for message in expected.messages):
        yield f"the loop left out or rewrote {left_out} of the messages"
    for message in context.messages:
        if message not in expected.messages:
            yield f"the model saw, as {message.role}: {' '.join([message.content, *map(str, message.tool_calls)])}"
