"""Messages to tokens and back, in one way for sampling, training and export."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from mulligan.core.errors import MulliganError
from mulligan.core.messages import Message, ToolSpec
from mulligan.core.tokens import TokenExample, rows_of
from mulligan.models.chat_template import ChatTemplate

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class RenderError(MulliganError):
    """The model's chat template cannot hold a conversation faithfully."""


class Renderer:
    def __init__(self, tokenizer: "PreTrainedTokenizerBase", context_length: int | None = None) -> None:
        if not tokenizer.chat_template:
            raise MulliganError(f"{tokenizer.name_or_path} has no chat template: use an instruction-tuned model.")
        self.tokenizer = tokenizer
        self.context_length = context_length
        """The model's window in tokens, or None if it is not known."""
        with _as_render_error("a question and its answer"):
            self._template = ChatTemplate.with_tools(tokenizer)
            self.stop_ids = self._template.stop_ids
            self._reads_calls = self._template.call_format is not None

    @classmethod
    def load(cls, name: str | Path) -> "Renderer":
        """From a Hugging Face name or a folder. No code that comes with the model is run."""
        from transformers import AutoTokenizer, PreTrainedConfig  # takes seconds

        try:
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            config, _ = PreTrainedConfig.get_config_dict(name)
        except (OSError, ValueError) as error:
            raise MulliganError(
                f"Cannot load a tokenizer from {name} ({_first_line(error)}): give a Hugging Face name or a model's "
                "folder, or pass --base-url for a served model."
            ) from error
        return cls(tokenizer, (config.get("text_config") or config).get("max_position_embeddings"))

    def save(self, folder: str | Path) -> None:
        """Write the tokenizer with the template in use, so that any server prompts a checkpoint as it was trained."""
        tokenizer = copy.copy(self.tokenizer)
        tokenizer.chat_template = self._template.source
        tokenizer.save_pretrained(folder)

    def prompt(self, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[int, ...]:
        """The ids from which the next assistant turn is sampled."""
        return next(self._prompts(messages, tools, [len(messages)]))

    def _prompts(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], ends: Sequence[int]
    ) -> Iterator[tuple[int, ...]]:
        if tools and not self._reads_calls:
            raise RenderError(
                f"{self.tokenizer.name_or_path} writes tool calls in a format that Mulligan cannot read: serve it and "
                "pass --base-url, and train it from `mulligan export --format openai`."
            )
        with _as_render_error("this conversation"):
            for text in self._template.prompts(messages, tools, ends):
                yield tuple(self._template.vocabulary.encode(text))

    def parse(self, sampled_ids: Sequence[int], tools: Sequence[ToolSpec] = ()) -> Message:
        """A finished turn. `tools` gives arguments their types in formats that do not quote strings."""
        return self._template.read(sampled_ids, tools)

    def decode(self, ids: Sequence[int]) -> str:
        return self._template.vocabulary.decode(ids)

    def rows(self, messages: Sequence[Message], tools: Sequence[ToolSpec], trained: Collection[int]) -> TokenExample:
        """Rows with loss on the assistant messages at `trained`, each in the context that `prompt` gives it."""
        indices = sorted(set(trained))
        for index in indices:
            if not 0 <= index < len(messages) or messages[index].role != "assistant":
                raise ValueError(f"Message {index} is not an assistant turn, so it cannot be trained.")
        turns = (self._faithful_turn(messages[index], tools) for index in indices)
        return rows_of(zip(self._prompts(messages, tools, indices), turns, strict=True)) if indices else ()

    def _faithful_turn(self, message: Message, tools: Sequence[ToolSpec]) -> tuple[int, ...]:
        """The turn's ids, provided that a model which sampled them would be understood to have said `message`."""
        with _as_render_error("an assistant turn"):
            ids = self._template.turn_ids(message)
        said = self.parse(ids, tools)
        same = {
            "tool calls": _calls(said) == _calls(message),
            "text": said.content == message.content.strip(),
            # A model that does not reason can still learn from a teacher that does.
            "reasoning": said.reasoning == message.reasoning.strip() or not self._template.has_reasoning,
        }
        if changed := [part for part, kept in same.items() if not kept]:
            raise RenderError(f"The chat template drops or changes the {' and '.join(changed)} of an assistant turn.")
        return tuple(ids)


def _calls(message: Message) -> list[tuple[str, object]]:
    return [(call.name, call.arguments) for call in message.tool_calls]


@contextmanager
def _as_render_error(subject: str) -> Iterator[None]:
    try:
        yield
    except TemplateError as error:
        raise RenderError(f"The chat template cannot render {subject}: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
