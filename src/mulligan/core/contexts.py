"""What the model was shown at each turn. Our loop shows it the path. A user's own loop can show it anything."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from mulligan.core.messages import Message, ToolSpec
from mulligan.core.tree import Path, SideCall, View, agent_view, messages_of


@dataclass(frozen=True)
class Context:
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]

    def continues(self, earlier: "Context") -> bool:
        return self.tools == earlier.tools and self.messages[: len(earlier.messages)] == earlier.messages


def context_at(path: Path, index: int) -> Context:
    """The context of the assistant's turn at `index`."""
    if index < len(path) and path[index].view:
        return recorded_contexts(path[: index + 1])[index]
    return Context(tuple(message for _, message in agent_view(path[:index])), path[0].tools)


def recorded_contexts(path: Path) -> dict[int, Context]:
    """Of the turns that have a view, by index."""
    contexts: dict[int, Context] = {}
    for index, event in enumerate(path):
        if view := event.view:
            known = known_before(path[:index], contexts)
            parts = ((part,) if isinstance(part, Message) else known.messages[slice(*part)] for part in view.parts)
            tools = known.tools if view.tools is None else view.tools
            contexts[index] = Context(tuple(message for part in parts for message in part), tools)
    return contexts


def view_of(context: Context, before: Path, side_calls: Sequence[SideCall] = ()) -> View:
    """The compact form of `context`, for a turn that follows `before`."""
    known = known_before(before, recorded_contexts(before))
    parts: list[Message | tuple[int, int]] = []
    for message in context.messages:
        last = parts[-1] if parts else None
        if isinstance(last, tuple) and known.messages[last[1] : last[1] + 1] == (message,):
            parts[-1] = (last[0], last[1] + 1)
        elif message in known.messages:
            start = known.messages.index(message)
            parts.append((start, start + 1))
        else:
            parts.append(message)
    tools = None if context.tools == known.tools else context.tools
    return View(parts=tuple(parts), tools=tools, side_calls=tuple(sorted(side_calls, key=lambda call: call.request)))


def conversations(path: Path, turns: Collection[int]) -> Iterator[tuple[Context, tuple[int, ...]]]:
    """The fewest conversations that hold each of `turns` after its own context, with the turns' places in them."""
    recorded = recorded_contexts(path)
    whole, places = None, tuple[int, ...]()
    for index in sorted(set(turns)):
        context = recorded.get(index) or context_at(path, index)
        if whole and not context.continues(whole):
            yield whole, places
            places = ()
        whole = Context((*context.messages, path[index].message), context.tools)
        places += (len(context.messages),)
    if whole:
        yield whole, places


def known_before(before: Path, contexts: dict[int, Context]) -> Context:
    """What a view can point into: the last recorded context, and then the path from its turn on."""
    start = max(contexts, default=0)
    last = contexts.get(start, Context((), before[0].tools))
    return Context(last.messages + messages_of(before[start:]), last.tools)
