"""TRL. Its `messages` column cannot mask one assistant turn, so neither format uses that."""

from collections.abc import Iterable
from pathlib import Path

from mulligan.data.exports.chat import Chat, template_input
from mulligan.data.exports.configs import yaml
from mulligan.data.exports.format import Format, Json, unmerged, write_lines
from mulligan.data.exports.reasons import Refusal
from mulligan.data.exports.tokens import labelled

_WITHOUT_TOKENIZER = (
    "No tokenizer was at hand, so the rows hold messages, and TRL renders them with the model's own chat template. "
    "That template must render tool calls: those of SmolLM2, Gemma 3 and Phi-4 drop them silently. **If TRL warns that "
    "the prompt is not a prefix of the prompt and completion, stop**: a template that rewrites the history, as "
    "gpt-oss's does, can put loss on context. Export again with `--model`, which avoids both."
)


class TrlSft(Format):
    name = "trl"
    tokenizer = "optional"

    def rows(self, chat: Chat) -> list[Json]:
        if self.target.tokens:
            return [labelled(row) for row in self.target.tokens.rows(chat)]
        chat.require_plain_text()
        chat.require_separate_turns()
        return [_conversational(turn) for turn in chat.turns()]

    def write(self, rows: Iterable[Json], file: Path) -> None:
        write_lines(rows if self.target.tokens else unmerged(rows, "prompt", "completion"), file)

    def side_files(self) -> dict[str, str]:
        target = self.target
        own = {"chat_template_path": target.beside("jinja")} if target.tokens else {"completion_only_loss": True}
        return {target.beside("yaml"): yaml(_settings(self) | own), **target.template_file}

    def command(self) -> list[str]:
        return _command(self, "sft")

    def notes(self) -> str:
        limit = "The config sets `max_length: null`, without which TRL cuts every row at 1,024 tokens."
        if not self.target.tokens:
            return f"Each row is one trained turn as `completion`, after its `prompt`. {limit} {_WITHOUT_TOKENIZER}"
        return (
            f"Each row has `input_ids` and `labels`, which fit only this model's tokenizer. {limit} It also names the "
            "chat template that was used, so that the checkpoint is saved with it."
        )


class TrlDpo(Format):
    """TRL scores every token of a completion, so each side is one assistant turn, and never holds a tool's result."""

    name = "trl-dpo"
    tokenizer = "optional"

    def rows(self, chat: Chat) -> list[Json]:
        """One side of a pair, as a prompt and its completion."""
        if self.target.tokens:
            prompt, completion = self.target.tokens.texts(chat)
            return [{"prompt": prompt, "completion": completion}]
        chat.require_plain_text()
        chat.require_separate_turns()
        return [_conversational(chat)]

    def pair(self, chosen: Chat, rejected: Chat) -> Json:
        [row], [other] = self.rows(chosen), self.rows(rejected)
        if row == other:
            raise Refusal("same_turn")
        preferred = row.pop("completion")
        return row | {"chosen": preferred, "rejected": other["completion"]}

    def write(self, rows: Iterable[Json], file: Path) -> None:
        write_lines(rows if self.target.tokens else unmerged(rows, "prompt", "chosen", "rejected"), file)

    def side_files(self) -> dict[str, str]:
        return {self.target.beside("yaml"): yaml(_settings(self)), **self.target.template_file}

    def command(self) -> list[str]:
        return _command(self, "dpo")

    def notes(self) -> str:
        rendered = (
            "The text is already rendered for this model. DPO has no setting for a chat template, so copy the "
            "`.jinja` file beside this card into the checkpoint as `chat_template.jinja`."
        )
        return (
            "Each row has a `prompt` and two single turns, `chosen` and `rejected`, so no tool result is scored. The "
            "rejected turn is the one at which its episode went wrong. The config sets `max_length: null`, without "
            f"which TRL cuts or drops rows over 1,024 tokens. {rendered if self.target.tokens else _WITHOUT_TOKENIZER}"
        )


def _conversational(turn: Chat) -> Json:
    *context, last = turn.messages
    # Some templates drop earlier reasoning once a turn is added, and TRL gives loss from the first difference on.
    prompt = [template_input(message.model_copy(update={"reasoning": ""})) for message in context]
    return {"prompt": prompt, "completion": [template_input(last)], "tools": turn.tools_json}


def _settings(format: Format) -> Json:
    datasets = [{"path": "json", "data_files": format.target.out.name}]
    return format.target.model_as("model_name_or_path") | {"datasets": datasets, "max_length": None}


def _command(format: Format, objective: str) -> list[str]:
    model = [] if format.target.model else ["--model_name_or_path", "MODEL"]
    return ["trl", objective, "--config", format.target.beside("yaml"), *model, "--output_dir", "checkpoint"]
