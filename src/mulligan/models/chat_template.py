"""A model's chat template, and what trying it on small conversations shows about it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, Any, cast

from jinja2 import TemplateError

from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.models.parsing import CALL_FORMATS, CallFormat, hermes_calls, parse_turn, split_reasoning
from mulligan.models.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOOL = ToolSpec(
    name="probe_tool",
    description="Probe description.",
    parameters={
        "type": "object",
        "properties": {
            "text": {"type": "string", "description": "Any text."},
            "count": {"type": "integer", "description": "Any number."},
        },
        "required": ["text", "count"],
    },
    effect="read",
)
_SYSTEM = Message(role="system", content="Probe rules.")
_QUESTION = Message(role="user", content="Probe question.")
_FOLLOW_UP = Message(role="user", content="Probe follow-up.")
_ANSWER = Message(role="assistant", content="Probe answer.")
_CALL = ToolCall(name=_TOOL.name, arguments={"text": 'a "probe_value"', "count": 7}, id="probe0001")
_CALLING = Message(role="assistant", tool_calls=(_CALL,))
_RESULT = Message(role="tool", content="Probe result.", tool_call_id=_CALL.id)


class ChatTemplate:
    """Methods that render raise jinja's `TemplateError` for a conversation that the template cannot hold."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", source: str) -> None:
        self._tokenizer = tokenizer
        self.source = source
        self.vocabulary = Vocabulary(tokenizer, source)
        self.has_reasoning = "</think>" in source

    @classmethod
    def with_tools(cls, tokenizer: "PreTrainedTokenizerBase") -> "ChatTemplate":
        """The tokenizer's own template, behind the text protocol if it ignores tools.

        A saved text protocol does not ignore them, so it is never wrapped again.
        """
        own = cls(tokenizer, tokenizer.get_chat_template(tools=[_TOOL.to_openai()]))
        if own._shows([_QUESTION, _CALLING, _RESULT], [_TOOL], _TOOL.description, "probe_value", _RESULT.content):
            return own
        if _QUESTION.content not in own.render([_QUESTION], []):
            raise TemplateError("it drops messages that are plain text")
        settings = {
            "protocol_has_system_role": own._shows([_SYSTEM, _QUESTION], [], _SYSTEM.content),
            "protocol_must_alternate": not own._shows(
                [_QUESTION, _FOLLOW_UP], [], _QUESTION.content, _FOLLOW_UP.content
            ),
        }
        header = "".join(f"{{%- set {name} = {json.dumps(value)} -%}}\n" for name, value in settings.items())
        prelude = files("mulligan.models").joinpath("text_protocol.jinja").read_text(encoding="utf-8")
        return cls(tokenizer, header + prelude + own.source)

    def render(self, messages: Sequence[Message], tools: Sequence[ToolSpec], *, generation_prompt: bool = True) -> str:
        """Text for `vocabulary.encode`."""
        return self._apply(*self._inputs(messages, tools), generation_prompt)

    def prompts(self, messages: Sequence[Message], tools: Sequence[ToolSpec], ends: Iterable[int]) -> Iterator[str]:
        """What `render` gives for `messages[:end]`, at each end."""
        conversation, schemas = self._inputs(messages, tools)
        return (self._apply(conversation[:end], schemas, True) for end in ends)

    def _inputs(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[list[Any], list[Any]]:
        schemas = [self.vocabulary.escape(tool.to_openai()) for tool in tools]
        return [self._as_template_input(message) for message in messages], schemas

    def _apply(self, conversation: list[Any], schemas: list[Any], generation_prompt: bool) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                conversation,
                tools=schemas or None,
                chat_template=self.source,
                add_generation_prompt=generation_prompt,
                tokenize=False,
            )
        except (TypeError, ValueError, LookupError, RecursionError) as error:  # a template is a program, and can crash
            raise TemplateError(str(error)) from error
        return cast(str, text)

    def turn_ids(self, message: Message) -> list[int]:
        """What a model must sample to say `message`, up to and including its stop token.

        The turn is rendered after a fixed question, since some templates rewrite the history once a turn is added.
        """
        ids = self._ids_after_prompt(message)
        end = next((index for index, id_ in enumerate(ids) if id_ in self.stop_ids), None)
        if end is None:
            raise TemplateError("it ends the turn with no stop token")
        return ids[: end + 1]

    def read(self, ids: Sequence[int], tools: Sequence[ToolSpec]) -> Message:
        text = self.vocabulary.decode(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        reasoning, text = split_reasoning(text, opened=self._opens_reasoning) if self.has_reasoning else ("", text)
        message = parse_turn(text, self.call_format or hermes_calls, tools, reasoning=reasoning)
        if message.malformed or not any(token in message.content for token in self._call_tokens):
            return message
        # A model may fall back on a format that it learnt earlier. That is an attempt at a call, and no answer.
        problem = "the call is not in the format that the prompt describes"
        return Message(role="assistant", content=text.strip(), reasoning=message.reasoning, malformed=problem)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The end-of-sequence token, and the control token that follows an answer."""
        text = self.render([_QUESTION, _ANSWER], [], generation_prompt=False)
        after_answer = self.vocabulary.encode(text.rpartition(_ANSWER.content)[2])
        end_of_turn = next((id_ for id_ in after_answer if id_ in self.vocabulary.control), None)
        return frozenset(id_ for id_ in (end_of_turn, self._tokenizer.eos_token_id) if isinstance(id_, int))

    @cached_property
    def call_format(self) -> CallFormat | None:
        """The format that reads back a call which the template wrote, if there is one."""
        try:
            turn = self.vocabulary.decode(self.turn_ids(_CALLING)[:-1])
        except TemplateError:  # such a turn cannot be trained, but a tagged call can still be found and read
            turn = self.render([_QUESTION, _CALLING], [_TOOL], generation_prompt=False).split(_QUESTION.content)[-1]
        for call_format in CALL_FORMATS:
            calls = parse_turn(turn, call_format, [_TOOL]).tool_calls
            if len(calls) == 1 and calls[0].same_as(_CALL):
                return call_format
        return None

    @cached_property
    def _prompt(self) -> str:
        return self.render([_QUESTION], [_TOOL])

    @cached_property
    def _opens_reasoning(self) -> bool:
        return self._prompt.rstrip().endswith("<think>")

    @cached_property
    def _call_tokens(self) -> list[str]:
        return [token for token in self.vocabulary.control.values() if re.search("(?i)tool.?call|python_tag", token)]

    def _ids_after_prompt(self, message: Message) -> list[int]:
        text = self.render([_QUESTION, message], [_TOOL], generation_prompt=False)
        if not text.startswith(self._prompt):
            raise TemplateError("it does not write the turn as a continuation of its own generation prompt")
        opening = self._prompt.rpartition(_QUESTION.content)[2]
        return self.vocabulary.encode_after(opening, text.removeprefix(self._prompt))

    def _shows(self, messages: Sequence[Message], tools: Sequence[ToolSpec], *expected: str) -> bool:
        try:
            text = self.render(messages, tools)
        except TemplateError:
            return False
        return all(part in text for part in expected)

    def _as_template_input(self, message: Message) -> dict[str, Any]:
        escape = self.vocabulary.escape
        escape_text = self.vocabulary.escape_own_words if message.role == "assistant" else escape
        entry: dict[str, Any] = {"role": message.role, "content": escape_text(message.content)}
        if message.reasoning:
            entry["reasoning_content"] = escape_text(message.reasoning)
        if message.tool_calls:
            # Arguments go in as objects, since several templates would encode a JSON string a second time.
            entry["tool_calls"] = [
                escape(
                    {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                )
                for call in message.tool_calls
            ]
        if message.role == "tool":
            entry["tool_call_id"] = escape(message.tool_call_id)
        return entry
