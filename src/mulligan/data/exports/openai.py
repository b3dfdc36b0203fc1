"""OpenAI's chat format, with a weight on every assistant message."""

from mulligan.data.exports.chat import Chat
from mulligan.data.exports.format import Format, Json


class OpenAI(Format):
    name = "openai"
    read_by_arrow = False

    def rows(self, chat: Chat) -> list[Json]:
        messages = [
            message.to_openai() | ({"weight": int(index in chat.trained)} if message.role == "assistant" else {})
            for index, message in enumerate(chat.messages)
        ]
        return [{"messages": messages, "tools": [tool.to_openai() for tool in chat.tools]}]

    def command(self) -> list[str]:
        return []

    def notes(self) -> str:
        return (
            "Each line has `messages` and `tools` in OpenAI's chat format, which has no place for reasoning. Upload "
            "the file to a fine-tuning service that honours `weight`, exported without `--provenance` if the service "
            "refuses unknown keys. An assistant message of weight 0 is context, often a mistake. **A trainer that "
            "ignores `weight` will learn those mistakes**: export in that trainer's own format."
        )
