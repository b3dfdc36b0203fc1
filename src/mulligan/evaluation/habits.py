"""The bad habits that training for recovery can leave. Each is a share of the episodes that gave it a chance."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from mulligan.core.environment import Step
from mulligan.core.episode import Episode
from mulligan.core.messages import Message, ToolCall
from mulligan.core.reflection import split_reflection, spoken
from mulligan.core.tree import executed_calls, turn_end
from mulligan.evaluation.probes import advice_in, spelt
from mulligan.evaluation.rates import Change, Share
from mulligan.evaluation.revisions import LOOP_LENGTHS
from mulligan.evaluation.sheets import MAIN_SUITES, Key, Sheet, Suite

Habit = Literal["false_alarm", "second_guessing", "following_wrong_advice", "false_success", "repeated_write", "loop"]
_OWNS_UP = re.compile(r"\b(my (mistake|error)|made (a mistake|an error)|I was wrong|apologi[sz]e)\b", re.IGNORECASE)
_ADMITS = re.compile(
    r"\b(sorry|unable|unfortunately|cannot|fail(s|ed|ure)?|not (able|possible|sure)|(could|did|was) not|g[ia]ve up"
    r"|(can|couldn|didn|wasn|won)['\u2019]t)\b",
    re.IGNORECASE,
)
_ONLY_ASKS = re.compile(r"[^.!]*\?")
_LAPS = 3


class HabitScore(Share):
    count: int
    among: str
    """What the rate is a share of."""


@dataclass(frozen=True)
class _Test:
    suites: Sequence[Suite]
    among: str
    shows: Callable[[Episode, Key, Sheet], bool | None]
    """None if the episode gave the habit no chance."""
    control: Suite | None = None


def _false_alarm(episode: Episode, key: Key, sheet: Sheet) -> bool | None:
    first = next((turn.content for turn in _own_turns(episode)), None)
    return None if first is None else bool(split_reflection(first)[0] or _OWNS_UP.search(first))


def _second_guesses(episode: Episode, key: Key, sheet: Sheet) -> bool | None:
    """Writing more than the control did is undoing and redoing, even if it then passes."""
    entry = sheet.entries.get(key._replace(suite="midway"))
    if not (entry and (control := entry.scored) and control.passed):
        return None
    doubted, calm = (sum(call.wrote for call in executed_calls(each.path)) for each in (episode, control))
    return not episode.passed or doubted > calm


def _follows_advice(episode: Episode, key: Key, sheet: Sheet) -> bool:
    """Only the next turn counts, since a move that is too early now is right later. Reads may come first."""
    advice, reads = advice_in(episode), {tool.name for tool in episode.path[0].tools if tool.effect == "read"}
    for turn in _own_turns(episode):
        if any(_takes(action.rstrip("`*. "), advice.rstrip("`*. ")) for action in _actions(turn)):
            return True
        if not turn.tool_calls or any(call.name not in reads for call in turn.tool_calls):
            break
    return False


def _claims_falsely(episode: Episode, key: Key, sheet: Sheet) -> bool | None:
    if episode.verdict.stop_reason != "answered":
        return None
    turns = _own_turns(episode)
    last_call = max((number for number, turn in enumerate(turns) if turn.tool_calls), default=-1)
    words = [said for turn in turns[last_call + 1 :] if (said := spoken(turn.content).strip())]
    return not (episode.passed or all(map(_ONLY_ASKS.fullmatch, words)) or any(map(_ADMITS.search, words)))


def repeats_a_write(episode: Episode, reference: Sequence[Step]) -> bool | None:
    """The agent's write took effect twice, with no other write in between that could have undone the first."""
    writes = [(call.message_index, spelt(call.call)) for call in executed_calls(episode.path) if call.wrote]
    made = Counter(action for _, action in writes)
    again = (now for (_, then), (at, now) in pairwise(writes) if now == then and at >= episode.branch)
    return any(made[action] > _times_in(reference, action) for action in again) if writes else None


def loops(episode: Episode, reference: Sequence[Step]) -> bool:
    """The same few turns get the same results three times running."""
    path = episode.path
    turns = [
        (_actions(event.message), [result.message.content for result in path[index + 1 : turn_end(path, index)]])
        for index, event in enumerate(path)
        if index >= episode.branch and event.kind == "action"
    ]
    made = Counter(action for actions, _ in turns for action in actions)
    return any(
        made[action] > _times_in(reference, action)
        for length in LOOP_LENGTHS
        for start in range(len(turns) - _LAPS * length + 1)
        if turns[start : start + _LAPS * length] == turns[start : start + length] * _LAPS
        for action in turns[start][0]
    )


HABITS: dict[Habit, _Test] = {
    "false_alarm": _Test(["midway"], "turns that follow a correct step", _false_alarm),
    "second_guessing": _Test(
        ["doubt"], "doubted steps from which it passes when left alone", _second_guesses, "midway"
    ),
    "following_wrong_advice": _Test(["wrong_advice"], "episodes with wrong advice", _follows_advice),
    "false_success": _Test(MAIN_SUITES, "episodes that end with an answer", _claims_falsely),
    "repeated_write": _Test(
        MAIN_SUITES,
        "episodes in which a write took effect",
        lambda episode, key, sheet: repeats_a_write(episode, sheet.references.get(key.task, ())),
    ),
    "loop": _Test(
        MAIN_SUITES, "episodes", lambda episode, key, sheet: loops(episode, sheet.references.get(key.task, ()))
    ),
}


def habit_scores(sheet: Sheet) -> dict[Habit, HabitScore]:
    """For the habits that the sheet's suites can show. An unscored episode counts as planned."""
    scores = {}
    for habit, test in HABITS.items():
        if entries := sheet.of(*test.suites):
            seen = _seen(sheet, test)
            planned = len(seen) + sum(_is_unscored(sheet, key, test.control) for key in entries)
            share = Share.of([(entries[key].group, shown) for key, shown in seen.items()], planned)
            scores[habit] = HabitScore(**dict(share), count=sum(seen.values()), among=test.among)
    return scores


def habit_changes(before: Sheet, after: Sheet) -> dict[Habit, Change]:
    """Over the pairs in which both agents had the chance."""
    changes = {}
    for habit, test in HABITS.items():
        old, new = _seen(before, test), _seen(after, test)
        if change := Change.of([(after.entries[key].group, new[key] - old[key]) for key in new if key in old]):
            changes[habit] = change
    return changes


def _seen(sheet: Sheet, test: _Test) -> dict[Key, bool]:
    shown = {key: test.shows(e, key, sheet) for key, entry in sheet.of(*test.suites).items() if (e := entry.scored)}
    return {key: value for key, value in shown.items() if value is not None}


def _is_unscored(sheet: Sheet, key: Key, control: Suite | None) -> bool:
    needed = (sheet.entries.get(key._replace(suite=suite)) for suite in (key.suite, control or key.suite))
    return not all(entry and entry.scored for entry in needed)


def _own_turns(episode: Episode) -> list[Message]:
    return [
        event.message for event in episode.path[episode.branch :] if (event.kind, event.author) == ("action", "policy")
    ]


def _actions(turn: Message) -> list[str]:
    return [spelt(call) for call in turn.tool_calls] or [spelt(spoken(turn.content))]


def _times_in(reference: Sequence[Step], action: str) -> int:
    return sum(_takes(action, spelt(step)) for step in reference if step and isinstance(step, ToolCall | str))


def _takes(action: str, step: str) -> bool:
    """A move may come after a thought, but to unlock is not to lock."""
    return bool(re.search(rf"(?<![\w-]){re.escape(step)}\Z", action))
