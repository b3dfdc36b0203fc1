"""Notices a server that cuts long prompts and does not say so, as Ollama does."""

from collections import OrderedDict
from collections.abc import Sequence

from mulligan.core.messages import Message, ToolSpec

_REMEMBERED_PROMPTS = 10_000


class TruncationWatch:
    """Compares the token count of each prompt with that of the same conversation one turn earlier."""

    def __init__(self) -> None:
        self._counts: OrderedDict[int, int] = OrderedDict()
        self._has_grown = False

    def was_cut(self, messages: Sequence[Message], tools: Sequence[ToolSpec], count: int, *, is_ollama: bool) -> bool:
        names = tuple(tool.name for tool in tools)
        turns = tuple((message.role, message.content, *map(str, message.tool_calls)) for message in messages)
        self._counts[hash((names, turns))] = count
        if len(self._counts) > _REMEMBERED_PROMPTS:
            self._counts.popitem(last=False)

        replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
        earlier = self._counts.get(hash((names, turns[: replies[-1]]))) if replies else None
        if not earlier or not count:
            return False
        self._has_grown |= count > earlier
        if is_ollama:  # it drops whole messages, so the count can fall
            return count <= earlier
        # Elsewhere a count can be a constant, or fall because the template leaves out an old part of the history.
        return count == earlier and self._has_grown
