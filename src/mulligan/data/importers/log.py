"""A conversation as a log tells it, whatever its format."""

import json
from dataclasses import dataclass, field
from typing import Any

from mulligan.core.episode import Omission, StopReason
from mulligan.core.messages import Role, ToolCall, ToolSpec
from mulligan.core.record import storable
from mulligan.core.tasks import Split
from mulligan.core.tree import Kind


class UnreadableError(Exception):
    """Why one record cannot be imported. The rest of its file still can."""

    def __init__(self, detail: str, reason: str = "unreadable") -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class LoggedCall:
    """Its name and arguments are as the log has them, so they may make no sense."""

    id: str
    name: object
    arguments: object


@dataclass(slots=True)
class Turn:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: list[LoggedCall] = field(default_factory=list)
    malformed: str = ""
    call_id: str = ""
    """The call that a result answers."""
    tool: str = ""
    """The tool that a result comes from."""
    failed: bool = False
    context_only: bool = False
    """The log says not to train on this turn."""
    omission: Omission | None = None
    kind: Kind | None = None
    """Set where the log says that the turn was shown but did not step the environment."""


@dataclass
class Log:
    format: str
    turns: list[Turn]
    tools: tuple[ToolSpec, ...] = ()
    reference: tuple[ToolCall, ...] = ()
    task_id: str = ""
    name: str = ""
    """The record's own id, or its trial."""
    prompt: str = ""
    """The task, where no user states it."""
    definition: dict[str, Any] = field(default_factory=dict)
    """What the log says the task was, for an environment that can grade by it."""
    family: str = ""
    split: Split = "train"
    model: str = ""
    passed: bool | None = None
    score: float | None = None
    judged: bool = False
    error: str = ""
    """Why there is no outcome."""
    stop_reason: StopReason | None = None
    exchange: bool = False
    """It is one request with its response, so a later record may carry the conversation on."""
    previous: str = ""
    """The name of the response that holds the earlier turns."""


def mapping(value: object) -> dict[str, Any]:
    """An optional object. Anything else stands for an empty one."""
    return value if isinstance(value, dict) else {}


def listed(value: object, what: str) -> list[Any]:
    """An optional list. Tables keep one as a JSON string."""
    if isinstance(value, str):
        try:
            value = json.loads(value.strip() or "null")
        except ValueError:
            raise UnreadableError(f"{what} must be a list") from None
    if value is None or isinstance(value, list):
        return value or []
    raise UnreadableError(f"{what} must be a list")


def text(value: object) -> str:
    if value is None:
        return ""
    return storable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def first(fields: dict[str, Any], *keys: str) -> Any:
    """The value of the first key that has one."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None
