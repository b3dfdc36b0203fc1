"""What a model sees and says."""

import json
import re
from functools import lru_cache
from typing import Any, Literal

from mulligan.core.record import Record

Role = Literal["system", "user", "assistant", "tool"]
Effect = Literal["read", "write", "external"]
_READING_VERBS = frozenset(
    {"calculate", "can", "check", "count", "describe", "fetch", "find", "get", "glob", "grep", "has", "inspect", "is"}
    | {"list", "look", "lookup", "ls", "query", "read", "retrieve", "search", "show", "think", "view"}
)


@lru_cache(maxsize=1024)
def guess_effect(tool: str) -> Effect:
    """For a tool in an imported log, which declares none. It goes by the first word after any `server__` or `app.`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.split(r"__|[./]", tool)[-1])
    if {"human", "escalate", "handoff"} & set(map(str.lower, words)):  # it ends the conversation, and changes no data
        return "read"
    return "read" if words and (words[0].lower() in _READING_VERBS or words[-1].lower() == "search") else "write"


def call_id(message_index: int, position: int) -> str:
    """Nine characters, which some chat templates insist on."""
    return f"c{message_index:05}{position:03}"


def numbered(message: "Message", index: int) -> "Message":
    """With the ids that its calls have at `index` in a path."""
    calls = tuple(call.model_copy(update={"id": call_id(index, n)}) for n, call in enumerate(message.tool_calls))
    return message.model_copy(update={"tool_calls": calls})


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
