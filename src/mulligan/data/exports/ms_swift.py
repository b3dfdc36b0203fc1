"""ms-swift's agent format, with `loss` on every message."""

import json
from collections.abc import Iterator

from mulligan.core.messages import Message
from mulligan.data.exports.chat import Chat, joined, with_reasoning
from mulligan.data.exports.configs import yaml
from mulligan.data.exports.format import Format, Json

_PLACEHOLDERS = (
    *(f"<{tag}>" for tag in ("image", "video", "audio", "bbox", "ref-object", "cot-process", "start-image")),
    *(f"{{{{{slot}}}}}" for slot in ("SYSTEM", "QUERY", "RESPONSE", "ROUND0", "ROUND1")),
)


class MsSwift(Format):
    name = "ms-swift"
    suffixes = (".jsonl", ".json")

    def rows(self, chat: Chat) -> list[Json]:
        chat.require_plain_text(_PLACEHOLDERS)
        chat.require_separate_turns()
        return [{"messages": _messages(part), "tools": chat.tools_json} for part in chat.rounds()]

    def side_files(self) -> dict[str, str]:
        settings = {
            **self.target.model_as("model"),
            "dataset": [self.target.out.name],
            "loss_scale": "default",
            "template_backend": "swift",
            "truncation_strategy": "delete",
            "strict": True,  # which turns that deletion into an error
        }
        return {self.target.beside("yaml"): yaml(settings)}

    def command(self) -> list[str]:
        return ["swift", "sft", self.target.beside("yaml"), *([] if self.target.model else ["--model", "MODEL"])]

    def notes(self) -> str:
        return (
            "Each message has `loss`. **Use ms-swift 4.6 or later**: older versions may ignore `loss` on a "
            "`tool_call` message, and so train the mistakes. With `strict: true`, a row that is too long stops the "
            "trainer, which by default would drop it. Roles must alternate, so a result is joined with the user's "
            "words after it."
        )


def _messages(chat: Chat) -> list[Json]:
    entries = [{"role": "system", "content": chat.system, "loss": False}] if chat.system else []
    for index, messages in chat.alternating():
        entries += [{"role": role, "content": text, "loss": index in chat.trained} for role, text in _parts(messages)]
    return entries


def _parts(messages: list[Message]) -> Iterator[tuple[str, str]]:
    first = messages[0]
    if first.role == "assistant":
        if (text := with_reasoning(first)) or not first.tool_calls:
            yield "assistant", text
        for call in first.tool_calls:
            yield "tool_call", json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    elif all(message.role == "tool" for message in messages):
        yield from (("tool_response", message.content) for message in messages)
    else:
        yield "user", joined(messages)
