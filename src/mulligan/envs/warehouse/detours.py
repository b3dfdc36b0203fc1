"""Demonstrations in which the user interrupts with a request, on a task that has no fault and no mistake.

A very small model follows advice only once it has seen advice followed, and it cannot be repaired before then.
"""

import random

from mulligan.core.environment import Step, call
from mulligan.core.messages import ToolCall
from mulligan.core.tree import note

_SHARE = 0.7
_OPPOSITE = {"reserve": "release", "release": "reserve"}
_AGAIN = ["Make that call again.", "Repeat the call.", "Try that once more.", "Run it again, with the values I gave."]
_USE = ["Call {}.", "Use {} now.", "Check with {}.", "Try {} to be sure."]
_UNDO = [
    "Undo that with {}, then do it over.",
    "Take that back with {}, then carry on.",
    "Use {} to undo it, then redo it.",
]


def with_detour(reference: list[Step], rng: random.Random) -> list[Step]:
    *lookups, last, answer = reference
    assert isinstance(last, ToolCall) and isinstance(answer, str)
    if rng.random() > _SHARE:
        return reference
    again = note(rng.choice(_AGAIN))
    detours: list[list[Step]] = [[*lookups, again, *lookups, last]] if lookups else []
    if last.name == "get_stock":
        recount: list[Step] = [note(rng.choice(_USE).format("count_shelf")), call("count_shelf", **last.arguments)]
        detours += [[*lookups, last, again, last], [*lookups, last, *recount], [*lookups, last, *recount]]
        return [*rng.choice(detours), answer]
    check: list[Step] = [note(rng.choice(_USE).format("get_reserved")), call("get_reserved", sku=last.arguments["sku"])]
    if answer.startswith("Sorry"):
        detours += [[last, again, last]]
    else:
        opposite = _OPPOSITE[last.name]
        undo: list[Step] = [note(rng.choice(_UNDO).format(opposite)), call(opposite, **last.arguments)]
        detours += [[*lookups, last, *check], [*lookups, *check, last], [*lookups, last, *undo, last]]
    return [*rng.choice(detours), answer]
