"""Showing episodes to a model, and reading its answer."""

import json
from typing import TypeVar

from pydantic import BaseModel

from mulligan.core.messages import Message
from mulligan.core.model import Model, Request, Sampling
from mulligan.core.tree import Path

Answer = TypeVar("Answer", bound=BaseModel)
_RESULT_CHARACTERS = 2000


def transcript(path: Path) -> str:
    """One numbered line for each message. Its text is quoted, so that none can pose as another line."""
    lines = []
    for index, event in enumerate(path):
        message, text = event.message, event.message.content
        if event.kind == "result" and len(text) > _RESULT_CHARACTERS:
            text = f"{text[:_RESULT_CHARACTERS]} [and {len(text) - _RESULT_CHARACTERS} more characters]"
        speaker = "user's own action" if event.kind == "aside" else message.role
        words = [json.dumps(text, ensure_ascii=False)] if text else []
        lines.append(f"[{index}] {speaker}: {' '.join([*words, *map(str, message.tool_calls)])}")
    return "\n".join(lines)


async def ask(model: Model, instructions: str, material: str, schema: type[Answer], seed: int) -> Answer | None:
    """The last JSON object in the reply that fits `schema`, or None."""
    messages = (Message(role="system", content=instructions), Message(role="user", content=material))
    reply = (await model.complete(Request(messages, (), Sampling(temperature=0), seed))).message.content
    for start in reversed([index for index, character in enumerate(reply) if character == "{"]):
        try:
            return schema.model_validate(json.JSONDecoder().raw_decode(reply, start)[0])
        except (ValueError, RecursionError):
            continue
    return None
