"""LLaMA-Factory's ShareGPT format. It can mask every turn but the last, so each trained turn is a row."""

import json

from mulligan.core.messages import Message
from mulligan.data.exports.chat import Chat, joined, with_reasoning
from mulligan.data.exports.configs import omegaconf
from mulligan.data.exports.format import Format, Json
from mulligan.data.exports.reasons import Refusal

_PLACEHOLDERS = ("<image>", "<video>", "<audio>", "{{idx}}")
_NO_CUTOFF = 10**7  # the trainer cuts silently, and has no setting that turns that off


class LlamaFactory(Format):
    name = "llama-factory"
    suffixes = (".jsonl", ".json")

    def rows(self, chat: Chat) -> list[Json]:
        chat.require_plain_text(_PLACEHOLDERS)
        chat.require_separate_turns()
        runs = list(chat.alternating())
        opening = [{"from": "human", "value": ""}] if runs[0][1][0].role == "assistant" else []
        conversation = opening + [_entry(messages) for _, messages in runs]
        shared = {"system": chat.system, "tools": chat.tools_json}
        ends = [end for end, (index, _) in enumerate(runs, start=len(opening) + 1) if index in chat.trained]
        return [{"conversations": conversation[:end], **shared} for end in ends]

    def side_files(self) -> dict[str, str]:
        target = self.target
        folder = target.beside("dataset")  # the index has a fixed name, so each export needs a folder of its own
        columns = {"messages": "conversations", "system": "system", "tools": "tools"}
        index = {"mulligan": {"file_name": f"../{target.out.name}", "formatting": "sharegpt", "columns": columns}}
        settings = {
            **target.model_as("model_name_or_path"),
            "template": "???",  # left out, it would be guessed, with the wrong format for tool calls
            "stage": "sft",
            "do_train": True,
            "dataset_dir": folder,
            "dataset": "mulligan",
            "mask_history": True,
            "train_on_prompt": False,
            "packing": False,
            "cutoff_len": _NO_CUTOFF,
        }
        return {
            target.beside("yaml"): omegaconf(settings),
            f"{folder}/dataset_info.json": json.dumps(index, indent=2) + "\n",
        }

    def command(self) -> list[str]:
        model = [] if self.target.model else ["model_name_or_path=MODEL"]
        config = self.target.beside("yaml")
        return ["llamafactory-cli", "train", config, *model, "template=TEMPLATE", "output_dir=checkpoint"]

    def notes(self) -> str:
        return (
            "Each row is a ShareGPT conversation that ends in one trained turn. **Keep `mask_history: true`**, or the "
            "mistakes before that turn are trained too. `cutoff_len` is set out of reach, because the trainer cuts "
            "silently. TEMPLATE is LLaMA-Factory's name for your model's template, such as `qwen3`. Roles must "
            "alternate, so the results of parallel calls are joined, and so is a result with the user's words after it."
        )


def _entry(messages: list[Message]) -> Json:
    first = messages[0]
    if first.role != "assistant":
        # A user's words must not pass for a result, or the model learns to obey what tools say.
        role = "observation" if all(message.role == "tool" for message in messages) else "human"
        return {"from": role, "value": joined(messages)}
    text = with_reasoning(first)
    if not first.tool_calls:
        return {"from": "gpt", "value": text}
    if "tool_call>" in text:  # the trainer would take it for the calls
        raise Refusal("control_token")
    calls = [{"name": call.name, "arguments": call.arguments} for call in first.tool_calls]
    written = json.dumps(calls if len(calls) > 1 else calls[0], ensure_ascii=False)
    gap = "\n" if first.content else ""
    return {"from": "function_call", "value": f"{text}{gap}<tool_call>{written}</tool_call>" if text else written}
