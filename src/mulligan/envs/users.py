"""The user's side of a conversation. A turn depends on the log alone, so any branch can resume it."""

from mulligan.core.errors import ModelError, MulliganError
from mulligan.core.messages import Message
from mulligan.core.model import Model, Request, Sampling
from mulligan.core.reflection import spoken
from mulligan.core.tasks import Task
from mulligan.core.tree import Path

STOP = "[END]"
_INSTRUCTIONS = """You play a person who is talking to an assistant. Write only that person's next message.
Give facts when asked, and invent none. When the matter is settled, or cannot be, write {stop} and nothing else.

Your situation: {scenario}"""


async def next_user_turn(task: Task, path: Path, simulator: Model | None, seed: int) -> str | None:
    """What the user says after the agent's words, or None if the conversation is over."""
    if not isinstance(task.user, str):
        replies = sum(event.kind == "reply" for event in path)
        return next(iter((task.user or [])[replies:]), None)
    if simulator is None:
        raise MulliganError(f"task {task.id} has a simulated user; name the model that plays it with --user-model")
    instructions = Message(role="system", content=_INSTRUCTIONS.format(stop=STOP, scenario=task.user))
    try:
        completion = await simulator.complete(Request((instructions, *_from_users_side(path)), (), Sampling(), seed))
    except ModelError as error:  # even a full window: the simulator's trouble is no failure of the agent
        raise ModelError(f"the simulated user failed: {error}") from error
    text = completion.message.content.strip()
    if completion.finish == "length" or not text:
        raise ModelError("the simulated user's turn was empty or cut short")
    return None if STOP in text else text


def _from_users_side(path: Path) -> list[Message]:
    """The conversation without its tool traffic, and with the roles swapped."""
    seen = [Message(role="user", content="How can I help?")]
    for event in path:
        if event.author == "user":
            seen.append(Message(role="assistant", content=event.message.content))
        elif event.kind == "action" and not (event.message.tool_calls or event.message.malformed):
            seen.append(Message(role="user", content=spoken(event.message.content)))
    return seen
