"""An example as a trainer sees it: messages, tools, and the turns that get loss."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

from mulligan.core.contexts import conversations
from mulligan.core.messages import Message, ToolSpec
from mulligan.core.tree import Path
from mulligan.data.exports.reasons import Refusal

# Without a tokenizer, these are the shapes that the common chat templates give their control tokens.
_CONTROL = re.compile(
    r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|<(?:start|end)_of_\w+>|</?s>|<[be]os>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\]"
)
# A model may write these itself, as in a malformed call. In a result or an argument they would forge structure.
_MARKUP = re.compile(r"</?(?:tool_call|tool_response|think)>")


@dataclass(frozen=True)
class Chat:
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    trained: tuple[int, ...]
    """Indices into `messages`, whose last one is always trained."""

    @classmethod
    def of(cls, path: Path, trained: Sequence[int]) -> "Chat":
        """For turns that fit in one chat, as a single turn does."""
        [chat] = cls.all_of(path, trained)
        return chat

    @classmethod
    def all_of(cls, path: Path, trained: Sequence[int]) -> list["Chat"]:
        """`trained` are indices into the path. A new chat starts wherever a user's own loop rewrote the history."""
        return [cls(whole.messages, whole.tools, places) for whole, places in conversations(path, trained)]

    @property
    def tools_json(self) -> str:
        """As text, because Arrow would merge the schemas of different tools and fill the gaps with nulls."""
        return json.dumps([tool.to_openai() for tool in self.tools], ensure_ascii=False)

    def turns(self) -> Iterator["Chat"]:
        """One chat for each trained turn, with every earlier turn as context."""
        return (self._part([index]) for index in self.trained)

    def rounds(self) -> Iterator["Chat"]:
        """The chat, cut wherever a template would erase trained reasoning because the user speaks after it."""
        pending: list[int] = []
        for index, message in enumerate(self.messages):
            if message.role == "user" and any(self.messages[turn].reasoning for turn in pending):
                yield self._part(pending)
                pending = []
            if index in self.trained:
                pending.append(index)
        yield self._part(pending)

    def require_plain_text(self, placeholders: Sequence[str] = ()) -> None:
        """For a trainer that tokenises the text itself, and so cannot tell it from its own markup."""
        calls = [str(call) for message in self.messages for call in message.tool_calls]
        results = [message.content for message in self.messages if message.role == "tool"]
        words = [text for message in self.messages for text in (message.content, message.reasoning)]
        everything = "\n".join([self.tools_json, *calls, *words])
        if _CONTROL.search(everything) or any(map(_MARKUP.search, calls + results)):
            raise Refusal("control_token")
        if any(placeholder in everything for placeholder in placeholders):
            raise Refusal("placeholder")

    def require_separate_turns(self) -> None:
        """For a trainer that finds a turn by what stands before it."""
        if self.trained[0] == 0:
            raise Refusal("no_context")
        for before, message in pairwise(self.messages):
            if message.role == "system" or before.role == message.role == "assistant":
                raise Refusal("roles_do_not_alternate")

    def alternating(self) -> Iterator[tuple[int, list[Message]]]:
        """What follows the system prompt, in runs that alternate between the assistant and everyone else.

        Each run comes with the index of its first message.
        """
        spoken = [(index, message) for index, message in enumerate(self.messages) if message.role != "system"]
        for _, run in groupby(spoken, key=lambda item: item[1].role == "assistant"):
            indices, messages = zip(*run, strict=True)
            yield indices[0], list(messages)

    @property
    def system(self) -> str:
        return self.messages[0].content if self.messages[0].role == "system" else ""

    def _part(self, trained: Sequence[int]) -> "Chat":
        return replace(self, messages=self.messages[: trained[-1] + 1], trained=tuple(trained))


def template_input(message: Message) -> dict[str, Any]:
    """For a Hugging Face chat template. Several of them would encode a JSON string of arguments a second time."""
    entry = message.to_openai()
    for written, call in zip(entry.get("tool_calls", ()), message.tool_calls, strict=True):
        written["function"]["arguments"] = call.arguments
    return entry | ({"reasoning_content": message.reasoning} if message.reasoning else {})


def with_reasoning(message: Message) -> str:
    """The text of an assistant turn, for a trainer that looks for reasoning in tags."""
    return f"<think>\n{message.reasoning}\n</think>\n\n{message.content}" if message.reasoning else message.content


def joined(messages: Sequence[Message]) -> str:
    return "\n\n".join(message.content for message in messages)
