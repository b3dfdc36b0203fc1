"""What a model sees and says."""

import json
from typing import Any, Literal

from mulligan.core.record import Record

Role = Literal["system", "user", "assistant", "tool"]
Effect = Literal["read", "write", "external"]


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    effect: Effect

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


class ToolCall(Record):
    name: str
    arguments: dict[str, Any]
    id: str = ""
    """Given by the agent loop, since the ids that servers send can be empty or repeated."""

    def same_as(self, other: "ToolCall") -> bool:
        return self.name == other.name and self.arguments == other.arguments

    def __str__(self) -> str:
        arguments = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.arguments.items())
        return f"{self.name}({', '.join(arguments)})"

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": json.dumps(self.arguments, ensure_ascii=False)}
        return {"id": self.id, "type": "function", "function": function}


class Message(Record):
    role: Role
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    malformed: str = ""
    """Why an attempted call could not be read. Its raw text stays in `content`, and `tool_calls` is empty."""

    def to_openai(self) -> dict[str, Any]:
        """The message in OpenAI's chat format, which has no place for reasoning."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            message["tool_calls"] = [call.to_openai() for call in self.tool_calls]
        if self.role == "tool":
            message["tool_call_id"] = self.tool_call_id
        return message
