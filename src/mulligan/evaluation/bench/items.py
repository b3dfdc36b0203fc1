"""A benchmark's files: Mulligan's own rows, and Tool-Reflection-Bench's, which they extend."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from mulligan.core.contexts import context_at
from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.files import write_whole
from mulligan.core.messages import Message, Role, ToolCall, ToolSpec, guess_effect
from mulligan.core.record import digest, storable
from mulligan.core.rows import read_rows
from mulligan.core.tree import turn_end
from mulligan.methods.perturb.turns import Turn, written
from mulligan.models.parsing import checked_call, read_json


@dataclass(frozen=True)
class Item:
    id: str
    """Of its episode in the run that built it. A public row has none."""
    task: str
    group: str
    """Items that are not independent share it: those of one task, or of versions of one."""
    perturbation: str
    history: tuple[Message, ...]
    tools: tuple[ToolSpec, ...]
    gold: Turn
    is_game: bool

    @property
    def prompt(self) -> str:
        """Identifies what a model is shown."""
        return digest(self.history, self.tools)

    def read(self, said: Message) -> Turn:
        """Without tools in the request, calls are text."""
        turn = Turn.of(said) if self.tools or said.tool_calls else Turn.read(said.content)
        return turn.as_move() if self.is_game else turn


class _Part(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Tables, and the libraries that save them, write null for a field that a row lacks."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class _Function(_Part):
    name: str
    arguments: str | dict[str, Any] = "{}"
    description: str = ""
    parameters: dict[str, Any] = {}


class _Entry(_Part):
    id: str = ""
    function: _Function

    def call(self) -> ToolCall:
        given = self.function.arguments
        call = checked_call(self.function.name, read_json(given) if isinstance(given, str) else given)
        return call.model_copy(update={"id": self.id})

    def tool(self) -> ToolSpec:
        return ToolSpec(**self.function.model_dump(exclude={"arguments"}), effect=guess_effect(self.function.name))


class _Message(_Part):
    role: Role
    content: str = ""
    tool_calls: list[_Entry] = []
    tool_call_id: str = ""

    def message(self) -> Message:
        calls = tuple(entry.call() for entry in self.tool_calls)
        text = storable(self.content)
        return Message(role=self.role, content=text, tool_calls=calls, tool_call_id=self.tool_call_id)


class _Row(_Part):
    messages: list[_Message] = Field(min_length=1)
    ground_truth: str
    tools: list[_Entry] = []
    id: str | int = ""
    task: str = ""
    group: str = ""
    perturbation: str = "unlabelled"
    is_move: bool = False

    def item(self) -> Item:
        history, gold = tuple(each.message() for each in self.messages), Turn.read(storable(self.ground_truth))
        task = self.task or digest(next((each.content for each in history if each.role == "user"), ""))
        tools, gold = tuple(entry.tool() for entry in self.tools), gold.as_move() if self.is_move else gold
        return Item(str(self.id), task, self.group or task, self.perturbation, history, tools, gold, self.is_move)


def write_items(file: Path, episodes: Iterable[Episode]) -> None:
    with write_whole(file) as stream:
        for episode in episodes:
            path, branch = episode.path, episode.branch
            context = context_at(path, branch)
            row = {
                "id": episode.id,
                "task": episode.task.fingerprint,
                "group": episode.task.group,
                "task_id": episode.task.id,
                "perturbation": episode.variant.partition(":")[0],
                "variant": episode.variant,
                "messages": [message.to_openai() for message in context.messages],
                "tools": [tool.to_openai() for tool in context.tools],
                "ground_truth": written(path[branch].message),
                "is_move": not path[branch].message.tool_calls and turn_end(path, branch) > branch + 1,
            }
            stream.write(json.dumps(row, ensure_ascii=False) + "\n")


def read_items(file: Path) -> list[Item]:
    items = []
    for line, row in read_rows(file, "messages"):
        try:
            items.append(_Row.model_validate(row).item())
        except (ValueError, RecursionError) as error:
            raise MulliganError(
                f"{file}, line {line}: {_problem(error)}; give JSON objects with messages and ground_truth"
            ) from None
    if not items:
        raise MulliganError(f"{file} holds no items; make some with `mulligan bench build`")
    return items


def _problem(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'the row'}: {first['msg']}"
    return str(error)
