"""The user's side of a conversation. A turn depends on the log alone, so any branch can resume it."""

from mulligan.core.environment import Persona
from mulligan.core.errors import ModelError, MulliganError
from mulligan.core.messages import Message
from mulligan.core.model import Model, Request, Usage
from mulligan.core.reflection import spoken
from mulligan.core.tasks import Task
from mulligan.core.tree import Path

STOP = "[END]"
_INSTRUCTIONS = """You play a person who is talking to an assistant. Write only that person's next message.
Give facts when asked, and invent none. When the matter is settled, or cannot be, write {stop} and nothing else.

Your situation: {scenario}"""


async def next_user_turn(
    task: Task, path: Path, simulator: Model | None, seed: int, persona: Persona | None = None
) -> tuple[str | Message | None, Usage]:
    """The user's words, a message with their own calls, or None if the conversation is over; and what that cost."""
    if not isinstance(task.user, str):
        replies = sum(event.kind == "reply" for event in path)
        return next(iter((task.user or [])[replies:]), None), Usage()
    if simulator is None:
        raise MulliganError(f"task {task.id} has a simulated user; name the model that plays it with --user-model")
    persona = persona or Persona(_INSTRUCTIONS.format(stop=STOP, scenario=task.user), stops=(STOP,))
    history = (Message(role="system", content=persona.instructions), *_from_users_side(path))
    try:
        completion = await simulator.complete(Request(history, persona.tools, persona.sampling, seed))
    except ModelError as error:  # even a full window: the simulator's trouble is no failure of the agent
        raise ModelError(f"the simulated user failed: {error}") from error
    message, text = completion.message, completion.message.content.strip()
    calls_tools = persona.tools and (message.tool_calls or message.malformed)
    if completion.finish == "length" or not (text or calls_tools):
        raise ModelError("the simulated user's turn was empty or cut short")
    if calls_tools:
        return message.model_copy(update={"role": "user", "reasoning": ""}), completion.usage
    return None if any(stop in text for stop in persona.stops) else text, completion.usage


def _from_users_side(path: Path) -> list[Message]:
    """The conversation without the agent's tool traffic, and with the roles swapped."""
    seen = [Message(role="user", content="How can I help?")]
    for event in path:
        if event.author == "user":
            seen.append(event.message.model_copy(update={"role": "assistant"}))
        elif event.kind == "aside":
            seen.append(event.message)
        elif event.kind == "action" and not (event.message.tool_calls or event.message.malformed):
            seen.append(Message(role="user", content=spoken(event.message.content)))
    return seen
