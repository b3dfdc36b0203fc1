"""The ways in which the calls of a verified episode can be spoilt. Nothing here runs them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, zip_longest
from typing import Any, Literal, get_args

from mulligan.core.episode import Episode
from mulligan.core.messages import ToolCall
from mulligan.core.record import as_text
from mulligan.core.reflection import spoken
from mulligan.core.tree import Event, Path, turn_end
from mulligan.core.values import mentions
from mulligan.data.review import trainable_turns
from mulligan.methods.perturb.turns import MOVE, move
from mulligan.methods.planting import corrupt_argument

Kind = Literal["swap", "repeat", "omit", "argument"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Site:
    """A call of the verified episode, or a move, with the result that it got there."""

    turn: int
    position: int
    call: ToolCall
    result: Event


@dataclass(frozen=True)
class Perturbation:
    kind: Kind
    right: Sequence[Site]
    """The calls of the one or two turns that are replaced."""
    wrong: Sequence[Sequence[Site]]
    """The turns that are played in their place."""
    suspect: Site
    """The call among those that is corrupted, too early or one too many."""
    skipped: Site | None = None
    """The call that should have come before it."""
    way: str = ""
    key: str = ""
    """The corrupted argument, as the wrong call spells it."""

    @property
    def variant(self) -> str:
        return f"{self.kind}:{self.way}" if self.way else self.kind


def perturbations(source: Episode, kind: Kind, seed: int) -> list[Perturbation]:
    """All of one kind, in a seeded order in which the ways of corrupting an argument take turns."""
    rng = random.Random(seed)
    turns = [sites for index in trainable_turns(source) if (sites := _sites(source.path, index))]
    if kind == "argument":
        found = _corrupted(source.path, turns, rng)
    else:
        found = _repeated(source.path, turns) if kind == "repeat" else _misordered(source.path, turns, kind)
    by_way = defaultdict(list)
    for perturbation in found:
        by_way[perturbation.way].append(perturbation)
    ways = [rng.sample(each, len(each)) for each in rng.sample(list(by_way.values()), len(by_way))]
    return [each for each in chain.from_iterable(zip_longest(*ways)) if each]


def _sites(path: Path, index: int) -> list[Site]:
    """A turn that met a fault has none, since its results say nothing of what its calls do."""
    message, results = path[index].message, path[index + 1 : turn_end(path, index)]
    if path[index].kind != "action" or message.malformed or any(result.fault for result in results):
        return []
    calls = message.tool_calls or (() if path[0].tools else (move(spoken(message.content)),))
    return [Site(index, n, call, result) for n, (call, result) in enumerate(zip(calls, results, strict=False))]


def _corrupted(path: Path, turns: list[list[Site]], rng: random.Random) -> Iterator[Perturbation]:
    schemas = {tool.name: tool.parameters.get("properties", {}) for tool in path[0].tools}
    for turn in turns:
        for site, key in ((each, key) for each in turn for key in each.call.arguments):
            for way, call in corrupt_argument(site.call, key, schemas.get(site.call.name, {}).get(key), rng):
                if call.name != MOVE or way == "near_miss":
                    suspect = replace(site, call=call)
                    wrong = [suspect if other is site else other for other in turn]
                    spelt = next(iter(call.arguments.keys() - site.call.arguments.keys()), key)
                    yield Perturbation("argument", turn, [wrong], suspect, way=way, key=spelt)


def _repeated(path: Path, turns: list[list[Site]]) -> Iterator[Perturbation]:
    """Only where the agent speaks next, since that turn is what it moves on to."""
    for turn in turns:
        if any(event.kind == "action" for event in path[turn_end(path, turn[0].turn) :][:1]):
            for site in turn:
                again = replace(site)
                yield Perturbation("repeat", turn, [turn, [again]], again)


def _misordered(path: Path, turns: list[list[Site]], kind: Kind) -> Iterator[Perturbation]:
    """Of two calls in a row, with no word from the user in between, the second comes first."""
    by_index = {turn[0].turn: turn for turn in turns}
    for first, second in pairwise(chain.from_iterable(turns)):
        if second.turn not in (first.turn, turn_end(path, first.turn)) or first.call.same_as(second.call):
            continue
        early = replace(second, call=_guessed(second.call, path[: first.turn], first.result))
        stand_ins = {id(first): early, id(second): first if kind == "swap" else None}
        window = [by_index[index] for index in sorted({first.turn, second.turn})]
        wrong = [list(filter(None, (stand_ins.get(id(site), site) for site in turn))) for turn in window]
        yield Perturbation(kind, [*chain(*window)], [turn for turn in wrong if turn], early, skipped=first)


def _guessed(call: ToolCall, history: Path, unseen: Event) -> ToolCall:
    """An agent that skips a call cannot know what only its result shows, and puts a placeholder there."""
    shown = [event.message.content for event in history]
    visible = "\n".join([*shown, *(as_text(tool.parameters) for tool in history[0].tools)])

    def guess(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: guess(item) for key, item in value.items()}
        if isinstance(value, list):
            return [guess(item) for item in value]
        text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        if isinstance(value, bool | None) or mentions(visible, text) or not mentions(unseen.message.content, text):
            return value
        return "unknown" if isinstance(value, str) else 0

    return ToolCall(name=call.name, arguments=guess(call.arguments))
