"""Demonstrations in which the user interrupts with a request, on a task that has no fault and no mistake.

A very small model follows advice only once it has seen advice followed, and it cannot be repaired before then.
"""

import random
from typing import Any

from mulligan.core.environment import Step, call
from mulligan.core.messages import ToolCall
from mulligan.core.tree import note

_SHARE = 0.8
_OPPOSITE = {"reserve": "release", "release": "reserve"}
_AGAIN = ["Make that call again.", "Repeat the call.", "Try that once more."]
_USE = ["Call {}.", "Use {} now.", "Check with {}.", "Try {} to be sure."]
_BACK = ["Now use the values I first gave.", "Back to what I first asked for.", "Now do what I first asked."]
_UNDO = ["Undo that with {}, then do what I first asked.", "Take that back with {}, then do what I first asked."]
_UNDO_EXTRA = ["Undo the extra one with {}, and stop.", "Take back the extra one with {}, and stop there."]


def with_detour(reference: list[Step], aside: dict[str, Any], rng: random.Random) -> list[Step]:
    """`aside` holds other values, which the user can ask about first."""

    def say(phrases: list[str], tool: str = "") -> Step:
        return note(rng.choice(phrases).format(tool))

    def first_try(wanted: ToolCall, key: str) -> list[Step]:
        return [note(f"First try {aside[key]}."), call(wanted.name, **wanted.arguments | {key: aside[key]})]

    if rng.random() > _SHARE:
        return reference
    *lookups, last = [step for step in reference if isinstance(step, ToolCall)]
    answer = str(reference[-1])
    detours: list[list[Step]] = [[*lookups, *first_try(last, "sku"), say(_BACK), last]]
    for lookup in lookups:
        detours += [[lookup, say(_AGAIN), lookup, last], [*first_try(lookup, "order"), say(_BACK), lookup, last]]

    if last.name == "get_stock":
        recount: list[Step] = [*lookups, last, say(_USE, "count_shelf"), call("count_shelf", **last.arguments)]
        detours += [recount, recount, [*lookups, last, say(_AGAIN), last]]
    elif answer.startswith("Sorry"):
        detours += [[last, say(_AGAIN), last]] * 2
    else:
        check: list[Step] = [say(_USE, "get_reserved"), call("get_reserved", sku=last.arguments["sku"])]
        detours += [[*lookups, last, *check], [*lookups, *check, last]]
        opposite, other = _OPPOSITE[last.name], last.arguments | {"units": aside["units"]}
        if last.name == "reserve":
            undo_extra: list[Step] = [say(_UNDO_EXTRA, opposite), call(opposite, **last.arguments)]
            detours += [[*lookups, last, say(_AGAIN), last, *undo_extra]]
        if last.name == "reserve" or aside["units"] < last.arguments["units"]:
            detours += [[*lookups, *first_try(last, "units"), say(_UNDO, opposite), call(opposite, **other), last]] * 2
        else:
            detours += [[*first_try(last, "units"), say(_BACK), last]]
    return [*rng.choice(detours), answer]
