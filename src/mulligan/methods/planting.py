"""Plants a mistake in a reference solution. It is then executed, so its result and its damage are real."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from mulligan.core.environment import Step
from mulligan.core.messages import ToolCall, ToolSpec
from mulligan.rollout.branching import Briefing

_DAMAGE_WEIGHT = 3
"""A write that takes effect is the hard kind of mistake to recover from, so it is drawn more often."""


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
