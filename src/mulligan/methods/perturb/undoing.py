"""Guesses at the call that takes a write back. Each is tried in the environment, where the verifier decides."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mulligan.core.messages import ToolCall, ToolSpec
from mulligan.core.tree import Path
from mulligan.core.values import values_in
from mulligan.methods.perturb.turns import canonical

_MOST_TRIED = 32
_ID = re.compile(r"(^id|_id|Id)$")


def undo_candidates(write: ToolCall, result: str, history: Path) -> list[ToolCall]:
    """Likeliest first. Every value comes from the write, from its result, or from an earlier call."""
    own = write.arguments | _fields(result)
    earlier = {key: value for event in history for c in event.message.tool_calls for key, value in c.arguments.items()}
    spare = [*own.values(), *(int(v) if v.isdecimal() and len(v) < 19 else v for v in sorted(values_in(result)))]
    others = [tool for tool in history[0].tools if tool.effect != "read" and tool.name != write.name]
    ranked = sorted(others, key=lambda tool: -_kinship(tool, write, own))
    guesses = [list(_filled(tool, own, earlier, spare)) for tool in ranked]
    # A write that gave out an id made something. A negative second one may fool a verifier, but undoes nothing.
    negations = [] if any(_ID.search(key) for key in own.keys() - write.arguments.keys()) else _negations(write)
    calls = [*negations, *(each[0] for each in guesses if each), *(c for each in guesses for c in each[1:])]
    return list(islice({canonical(call.model_dump()): call for call in calls}.values(), _MOST_TRIED))


def _negations(write: ToolCall) -> Iterator[ToolCall]:
    for key, value in write.arguments.items():
        if isinstance(value, int | float):
            opposite = not value if isinstance(value, bool) else -value
            yield ToolCall(name=write.name, arguments=write.arguments | {key: opposite})


def _kinship(tool: ToolSpec, write: ToolCall, own: dict[str, Any]) -> float:
    """A tool that undoes another tends to share its parameters and part of its name."""
    parameters = tool.parameters.get("properties", {})
    shared_words = set(tool.name.split("_")) & set(write.name.split("_"))
    return len(parameters.keys() & own.keys()) / max(len(parameters), 1) + len(shared_words) / 2


def _filled(tool: ToolSpec, own: dict[str, Any], earlier: dict[str, Any], spare: list[Any]) -> Iterator[ToolCall]:
    """Parameters are matched by name. Where the write names just one of them otherwise, each value is tried there."""
    properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
    named = {key: own[key] for key in properties if key in own}
    known = {key: earlier[key] for key in required if key in earlier} | named
    missing = [key for key in required if key not in known]
    if not missing:
        yield ToolCall(name=tool.name, arguments=known)
    if len(open_keys := missing or [key for key in required if key not in named]) == 1:
        yield from (ToolCall(name=tool.name, arguments=known | {open_keys[0]: value}) for value in spare)


def _fields(result: str) -> dict[str, Any]:
    try:
        value = json.loads(result)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
