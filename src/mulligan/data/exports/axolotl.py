"""axolotl: token ids where there is a tokenizer, and otherwise messages that each say whether they are trained."""

from collections.abc import Iterable
from pathlib import Path

from mulligan.core.messages import Message
from mulligan.data.exports.chat import Chat
from mulligan.data.exports.configs import yaml
from mulligan.data.exports.format import Format, Json, unmerged, write_lines
from mulligan.data.exports.tokens import labelled

_USUAL_WINDOW = 32768
_BY_MESSAGE = {"type": "chat_template", "message_field_training": "train", "roles_to_train": [], "train_on_eos": "turn"}


class Axolotl(Format):
    name = "axolotl"
    tokenizer = "optional"

    def rows(self, chat: Chat) -> list[Json]:
        if self.target.tokens:
            return [labelled(row) | {"attention_mask": [1] * len(row.ids)} for row in self.target.tokens.rows(chat)]
        chat.require_plain_text()
        chat.require_separate_turns()
        return [
            {
                "messages": [_entry(message, index in part.trained) for index, message in enumerate(part.messages)],
                "tools": chat.tools_json,
            }
            for part in chat.rounds()
        ]

    def write(self, rows: Iterable[Json], file: Path) -> None:
        write_lines(rows if self.target.tokens else unmerged(rows, "messages"), file)

    def side_files(self) -> dict[str, str]:
        target, tokens = self.target, self.target.tokens
        template = {"chat_template": "jinja", "chat_template_jinja": target.beside("jinja")}
        settings = {
            **target.model_as("base_model"),
            **(template if tokens else {"chat_template": "tokenizer_default"}),
            "datasets": [{"path": target.out.name, "ds_type": "json", **({} if tokens else _BY_MESSAGE)}],
            "train_on_inputs": False,
            "sequence_len": tokens.longest + 1 if tokens else _USUAL_WINDOW,
            "excess_length_strategy": "raise",
            # axolotl has no defaults for these.
            "learning_rate": 0.0001,
            "micro_batch_size": 1,
            "gradient_accumulation_steps": 8,
        }
        return {target.beside("yaml"): yaml(settings), **target.template_file}

    def command(self) -> list[str]:
        model = [] if self.target.model else ["--base-model", "MODEL"]
        return ["axolotl", "train", self.target.beside("yaml"), *model]

    def notes(self) -> str:
        limit = "A row longer than `sequence_len` stops the trainer, which by default would drop it."
        if self.target.tokens:
            return (
                "Each row has `input_ids`, `attention_mask` and `labels`, which fit only this model's tokenizer. The "
                f"config names the chat template that was used, so that the checkpoint is saved with it. {limit}"
            )
        return (
            "Each message has `train`. **Keep `message_field_training: train`**, or the mistakes are trained too. "
            f"{limit} No tokenizer was at hand, so axolotl renders the messages with the model's own chat template. "
            "That template must render tool calls: those of SmolLM2, Gemma 3 and Phi-4 drop them silently. Export "
            "again with `--model` to train such a model."
        )


def _entry(message: Message, trained: bool) -> Json:
    reasoning = {"reasoning_content": message.reasoning} if message.reasoning else {}
    return message.to_openai() | reasoning | {"train": trained}  # axolotl parses the arguments itself
