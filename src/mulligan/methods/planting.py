"""Makes right calls wrong. A mistake is then executed, so its result and its damage are real."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mulligan.core.environment import Step
from mulligan.core.messages import ToolCall, ToolSpec
from mulligan.core.record import as_text
from mulligan.rollout.branching import Briefing

_DAMAGE_WEIGHT = 3
"""A write that takes effect is the hard kind of mistake to recover from, so it is drawn more often."""
_TOO_MUCH = 9999
"""Out of most ranges, yet small enough for a tool that loops or allocates by its argument."""


@dataclass(frozen=True)
class PlantedMistake:
    kind: str
    steps: list[Step]
    """The reference solution up to the mistake, and the mistake."""
    weight: int


def plant_mistake(briefing: Briefing, seed: int) -> PlantedMistake | None:
    rng = random.Random(seed)
    tools = {tool.name: tool for tool in briefing.tools}
    options = [
        PlantedMistake(kind, [*briefing.reference[:position], *steps], _DAMAGE_WEIGHT if may_damage else 1)
        for position, step in enumerate(briefing.reference)
        if isinstance(step, ToolCall) and step.name in tools
        for kind, steps, may_damage in _corruptions(step, tools[step.name], rng)
    ]
    return rng.choices(options, [option.weight for option in options])[0] if options else None


def _corruptions(call: ToolCall, tool: ToolSpec, rng: random.Random) -> Iterator[tuple[str, list[ToolCall], bool]]:
    writes = tool.effect != "read"
    for key, value in call.arguments.items():
        if (wrong := _near_miss(value, rng)) is not None:
            changed = ToolCall(name=call.name, arguments=call.arguments | {key: wrong})
            yield "wrong_value", [changed], writes and not isinstance(value, str)  # a wrong name is usually refused
    if required := [key for key in tool.parameters.get("required", ()) if key in call.arguments]:
        dropped = rng.choice(required)
        kept = {key: value for key, value in call.arguments.items() if key != dropped}
        yield "missing_argument", [ToolCall(name=call.name, arguments=kept)], False
    if writes:
        yield "repeated_write", [call, call], True


def corrupt_argument(call: ToolCall, key: str, schema: object, rng: random.Random) -> Iterator[tuple[str, ToolCall]]:
    """The call with one argument spoilt, in each of the six ways that suits the value."""
    value = call.arguments[key]
    wrong = {
        "wrong_type": _of_another_type(value),
        "empty": type(value)() if isinstance(value, list | dict) else "",
        "out_of_range": _out_of_range(value, schema if isinstance(schema, dict) else {}, rng),
        "near_miss": _near_miss_within(value, rng),
    }
    changed = {way: call.arguments | {key: other} for way, other in wrong.items() if other is not None}
    changed["null"] = call.arguments | {key: None}
    unknown = f"{key}_{rng.choice(['value', 'arg', 'param'])}"
    changed["unknown_key"] = {unknown if name == key else name: given for name, given in call.arguments.items()}
    for way, arguments in changed.items():
        if arguments != call.arguments:
            yield way, ToolCall(name=call.name, arguments=arguments)


def _of_another_type(value: object) -> object:
    """One that a lenient parser does not turn back into the right value, as it would "7"."""
    match value:
        case bool():
            return "maybe"
        case int() | float():
            return f"#{value}"
        case list() | dict():
            return as_text(value)[1:-1]
    return [value]


def _out_of_range(value: object, schema: dict[str, Any], rng: random.Random) -> object | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "other" if "enum" in schema else None
    beyond = [schema[bound] + step for bound, step in (("minimum", -1), ("maximum", 1)) if bound in schema]
    choices: list[object] = beyond or [-abs(value) or -1, max(_TOO_MUCH, value * 10)]
    return rng.choice(choices)


def _near_miss_within(value: object, rng: random.Random) -> object | None:
    if not (value and isinstance(value, list | dict)):
        return _near_miss(value, rng)
    changed = value.copy()
    place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[place] = _near_miss_within(value[place], rng)
    return None if changed[place] is None else changed


def _near_miss(value: object, rng: random.Random) -> object | None:
    match value:
        case bool():
            return not value
        case int():
            return int(_change_a_digit(str(value), rng))
        case float():
            return value + 1
        case str() if any(character in "0123456789" for character in value):
            return _change_a_digit(value, rng)
        case str() if len(value) > 1:
            return value[:-1]
    return None


def _change_a_digit(text: str, rng: random.Random) -> str:
    position = rng.choice([index for index, character in enumerate(text) if character in "0123456789"])
    return text[:position] + rng.choice("123456789".replace(text[position], "")) + text[position + 1 :]
