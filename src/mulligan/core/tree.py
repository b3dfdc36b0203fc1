"""The tree of executed turns. An episode is a path from a root, with one message for each event."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from mulligan.core.faults import FaultKind, fault_in
from mulligan.core.messages import Effect, Message, ToolCall, ToolSpec, guess_effect
from mulligan.core.record import Record

Author = Literal["policy", "script", "environment", "user", "log", "loop"]
"""A "log" wrote the system prompt and any greeting of an imported episode, or the system prompt of a user's own loop.
Replay feeds those back. A "loop" is the user's own, when it calls a tool without the model."""
Kind = Literal[
    "prompt",  # the system prompt with the tools, or the task
    "action",  # an assistant turn that was executed
    "result",  # what the environment gave back
    "reply",  # a later turn of the user
    "note",  # shown, but neither steps the environment nor ends the episode
    "interrupted",  # an assistant turn that is shown but never ran
    "aside",  # a user's own call or its result, which the agent never sees
]
Failure = Literal[
    "invalid",  # unreadable, an unknown tool, or arguments outside the schema
    "refused",  # the tool raised `ToolError`
    "fault",  # injected
]


class SideCall(Record):
    """A request to the model that was no turn of the agent. It is kept so that a branch gets the same reply."""

    request: str
    """A digest."""
    reply: Message


class View(Record):
    """The context that a user's own loop gave a turn, as a change from the last one. `core.contexts` reads it."""

    parts: tuple[Message | tuple[int, int], ...]
    """New messages, and slices of those that are known already."""
    tools: tuple[ToolSpec, ...] | None = None
    """None if they are the same."""
    side_calls: tuple[SideCall, ...] = ()
    """Those made since the last turn."""


class Event(Record):
    kind: Kind
    author: Author
    message: Message
    tools: tuple[ToolSpec, ...] = ()
    """Set on the root."""
    error: Failure | None = None
    fault: FaultKind | None = None
    view: View | None = None


Path = tuple[Event, ...]
NOT_RUN = "Not run: the user stopped this call."
_SHARED_DEPTH = 3  # a system prompt, a greeting and a task can be the same in many episodes


def note(text: str) -> Event:
    """Something the user says that the environment does not hear."""
    return Event(kind="note", author="user", message=Message(role="user", content=text))


def reply(text: str) -> Event:
    return Event(kind="reply", author="user", message=Message(role="user", content=text))


def interrupted(turn: Event, why: str = NOT_RUN) -> Path:
    """The turn as one that never ran. Chat formats need an answer to each of its calls."""
    stubs = (Message(role="tool", content=why, tool_call_id=call.id) for call in turn.message.tool_calls)
    notes = (Event(kind="note", author="script", message=stub) for stub in stubs)
    return turn.model_copy(update={"kind": "interrupted"}), *notes


def node_ids(path: Path) -> list[str]:
    """Each id hashes an event and its parent's id, so paths that start alike share their nodes."""
    return chain_ids(event.to_json() for event in path)


def chain_ids(bodies: Iterable[str]) -> list[str]:
    """Past the opening, an id starts as its parent's does, so a path lies on one page of the store's index."""
    ids = [""]
    for depth, body in enumerate(bodies):
        own = hashlib.blake2b((ids[-1] + body).encode(), digest_size=12).hexdigest()
        ids.append((ids[-1] if depth > _SHARED_DEPTH else own)[:5] + own)
    return ids[1:]


def messages_of(path: Path) -> tuple[Message, ...]:
    return tuple(event.message for event in path)


def agent_view(path: Path) -> tuple[tuple[int, Message], ...]:
    """The messages that our own loop shows the model, each with its index in the path.

    A log without a system prompt still has a root, to hold the tools. That empty message was never shown.
    """
    return tuple(
        (index, event.message)
        for index, event in enumerate(path)
        if event.kind != "aside" and (event.message.role != "system" or event.message.content)
    )


def opening_of(path: Path) -> Path:
    return tuple(event for event in path if event.kind == "prompt")


def turn_end(path: Path, index: int) -> int:
    """The index just past the action at `index` and its results."""
    return next((later for later in range(index + 1, len(path)) if path[later].kind != "result"), len(path))


@dataclass(frozen=True)
class ExecutedCall:
    message_index: int
    call: ToolCall
    effect: Effect | None
    """None if there is no such tool. In an imported log it is a guess from the name."""
    result: str
    error: Failure | None
    fault: FaultKind | None

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.arguments

    @property
    def wrote(self) -> bool:
        """Whether the call changed anything, whatever the agent was told."""
        return self.effect != "read" and (self.error is None or self.fault == "committed_timeout")


def executed_calls(path: Path, *, infer_faults: bool = True) -> Iterator[ExecutedCall]:
    """A tool's own timeout or rate limit is no more the agent's mistake than an injected one."""
    effects = {tool.name: tool.effect for event in path[:1] for tool in event.tools}
    for index, event in enumerate(path):
        if event.kind == "action":
            for call, result in zip(event.message.tool_calls, path[index + 1 : turn_end(path, index)], strict=False):
                effect = effects.get(call.name)
                if effect is None and path[0].author == "log" and result.error != "invalid":
                    effect = guess_effect(call.name)  # the log has no schema for it
                text, error, fault = result.message.content, result.error, result.fault
                if infer_faults and error == "refused" and (fault := fault_in(text, writes=effect != "read")):
                    error = "fault"
                yield ExecutedCall(index, call, effect, text, error, fault)


@dataclass(frozen=True)
class Transcript:
    """What a verifier may know about an episode, besides the answer and the state."""

    messages: tuple[Message, ...]
    calls: tuple[ExecutedCall, ...]

    @classmethod
    def of(cls, path: Path) -> "Transcript":
        return cls(messages_of(path), tuple(executed_calls(path, infer_faults=False)))

    @property
    def faults(self) -> tuple[FaultKind, ...]:
        """The faults that fired."""
        return tuple(call.fault for call in self.calls if call.fault)
