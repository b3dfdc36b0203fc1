"""The multi-part reward for a Reflect -> Call -> Final turn, from 0 to 1."""

import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import pairwise
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.messages import Message
from mulligan.methods.perturb.turns import Turn, counted
from mulligan.models.parsing import MalformedCallError, checked_call, read_json

Written = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A turn as text, as a chat message, or as a list of chat messages whose first assistant turn counts."""
_WEIGHTS = {"reflect": 0.1, "call": 0.7, "final": 0.2}
_EXTRA_PART, _MISCOUNT, _PENALTY, _RELIEF, _BACKOFF = 0.8, 0.6, 0.8, 0.3, 0.15


def reflection_reward(completions: Sequence[Written], ground_truth: Sequence[Written], **_: object) -> list[float]:
    """The reward of each completion. TRL's `GRPOTrainer` can call it, on a dataset with a `ground_truth` column."""
    if isinstance(completions, str) or isinstance(ground_truth, str) or len(completions) != len(ground_truth):
        raise MulliganError("reflection_reward scores a batch; give it two lists of the same length")
    return [reward(_read(said), _read(gold)) for said, gold in zip(completions, ground_truth, strict=True)]


def turn_reward(said: Message, gold: Message, *, cut: bool = False) -> float:
    """A turn that is `cut` by the token limit is never heard, so only its reflection counts."""
    turn = Turn.of(said)
    return reward(Turn(turn.reflection) if cut else turn, Turn.of(gold))


def reward(said: Turn, gold: Turn) -> float:
    if gold.is_move:
        said, gold = said.as_move(), gold.as_move()
    given, wanted, calls_match = _parts(said), _parts(gold), said.has_calls_of(gold)
    if not wanted or gold.malformed:
        raise MulliganError("a gold turn is empty, or has a call that cannot be read; mend it or leave it out")
    scores = {
        "reflect": similarity(said.reflection or "", gold.reflection or ""),
        "call": float(calls_match),
        "final": similarity(said.final or "", gold.final or ""),
    }
    score = sum(_WEIGHTS[part] * scores[part] for part in _WEIGHTS if part in wanted) / _weight(wanted)
    penalty = _weight(wanted - given) + _EXTRA_PART * _weight(given - wanted)
    if (made := len(said.calls)) and (needed := len(gold.calls)):
        penalty += _MISCOUNT * _WEIGHTS["call"] * abs(made - needed) / max(made, needed)
    factor = max(0.0, 1 - _PENALTY * penalty * (_RELIEF if calls_match else 1))
    return max(score * factor, _BACKOFF * similarity(_flat(said), _flat(gold)))


def similarity(one: str, other: str) -> float:
    first, second = one.lower().split(), other.lower().split()
    if not (first and second):
        return 0.0
    if first == second:
        return 1.0
    shorter, longer = sorted(len(" ".join(words)) for words in (first, second))
    bigrams = jaccard(set(pairwise(first)), set(pairwise(second)))
    return 0.6 * jaccard(set(first), set(second)) + 0.3 * bigrams + 0.1 * shorter / longer


def jaccard(one: Set[object], other: Set[object]) -> float:
    return len(one & other) / len(one | other) if one or other else 0.0


def _parts(turn: Turn) -> set[str]:
    parts = {"reflect": turn.reflection, "call": turn.calls or turn.malformed, "final": turn.final}
    return {name for name, part in parts.items() if part}


def _weight(parts: set[str]) -> float:
    return sum(weight for part, weight in _WEIGHTS.items() if part in parts)


def _flat(turn: Turn) -> str:
    return " ".join([turn.reflection or "", *sorted(counted(turn.calls).elements()), turn.final or ""])


def _read(turn: Written) -> Turn:
    if isinstance(turn, str):
        return Turn.read(turn)
    message = turn if isinstance(turn, Mapping) else next((m for m in turn if m.get("role") == "assistant"), {})
    parts = Turn.read(message.get("content") or "")
    functions = [entry.get("function", entry) for entry in message.get("tool_calls") or ()]
    try:
        calls = tuple(checked_call(f.get("name"), _arguments(f.get("arguments"))) for f in functions)
    except MalformedCallError:
        return replace(parts, malformed=True)
    return replace(parts, calls=parts.calls + calls)


def _arguments(given: object) -> object:
    return read_json(given if isinstance(given, str) else json.dumps(given or {}))
