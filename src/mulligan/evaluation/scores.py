"""Adds up a sheet, and compares two."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from mulligan.core.episode import Episode
from mulligan.core.model import Usage
from mulligan.core.record import Record
from mulligan.core.spending import Price, cost_of
from mulligan.evaluation.rates import Change, Rate, Share, all_of, any_of
from mulligan.evaluation.sheets import Entry, Key, Sheet, Suite

Entries = Mapping[Key, Entry]


class Cost(Record):
    """Of a mean scored episode, from where the agent takes over. A simulated user's calls are not in it."""

    turns: float
    tool_calls: float
    prompt_tokens: float
    sampled_tokens: float
    money: float | None
    """None without a price, or if the model reports no usage."""


class Score(Rate):
    pass_at: dict[int, Share]
    """pass@k, over the tasks with k scored samples. It is empty with one sample."""
    pass_all: dict[int, Share]
    """pass^k, likewise."""
    cost: Cost | None


class SuiteScore(Score):
    by_family: dict[str, Score]
    by_kind: dict[str, Score]
    """By the kind of fault, of mistake or of probe."""
    faults_fired: int
    """Episodes that met their scheduled fault. An agent that takes another route does not."""
    usage: Usage


class SuiteChange(Change):
    by_family: dict[str, Change]
    by_kind: dict[str, Change]


class Flip(Record):
    """A task that passes less often than it did, with the ids of a pair of episodes that shows it."""

    suite: Suite
    task: str
    family: str
    kind: str
    passed: str
    failed: str


def suite_score(sheet: Sheet, suite: Suite, price: Price | None = None) -> SuiteScore:
    entries = sheet.of(suite)
    episodes = [entry.episode for entry in entries.values() if entry.episode]
    by_family, by_kind = (
        {name: _score(part, sheet.samples, price) for name, part in parts.items()} for parts in _breakdowns(entries)
    )
    return SuiteScore(
        **dict(_score(entries, sheet.samples, price)),
        by_family=by_family,
        by_kind=by_kind,
        faults_fired=sum(any(event.fault for event in episode.path) for episode in episodes),
        usage=sum((episode.usage for episode in episodes), Usage()),
    )


def change_between(before: Entries, after: Entries) -> Change | None:
    return Change.of([(after[key].group, new.passed - old.passed) for key, old, new in _pairs(before, after)])


def suite_change(before: Sheet, after: Sheet, suite: Suite) -> SuiteChange | None:
    by_family, by_kind = (
        {name: change for name, part in parts.items() if (change := change_between(before.entries, part))}
        for parts in _breakdowns(after.of(suite))
    )
    whole = change_between(before.entries, after.of(suite))
    return SuiteChange(**dict(whole), by_family=by_family, by_kind=by_kind) if whole else None


def newly_failing(before: Sheet, after: Sheet) -> list[Flip]:
    """With the sheets swapped, it gives the tasks that newly pass."""
    by_task = defaultdict(list)
    for key, old, new in _pairs(before.entries, after.entries):
        by_task[key.suite, key.task].append((old, new))
    flips = []
    for (suite, _), pairs in by_task.items():
        if sum(new.passed - old.passed for old, new in pairs) < 0:
            old, new = next((old, new) for old, new in pairs if old.passed and not new.passed)
            task = new.task
            flips.append(
                Flip(suite=suite, task=task.id, family=task.family, kind=new.variant, passed=old.id, failed=new.id)
            )
    return flips


def _pairs(before: Entries, after: Entries) -> list[tuple[Key, Episode, Episode]]:
    both = ((key, before[key].scored, entry.scored) for key, entry in after.items() if key in before)
    return [(key, old, new) for key, old, new in both if old and new]


def _score(entries: Entries, samples: int, price: Price | None) -> Score:
    tasks = [list(part.values()) for part in _split(entries, lambda entry: entry.task.fingerprint).values()]
    tries = [(task[0].group, [episode.passed for entry in task if (episode := entry.scored)]) for task in tasks]
    ks = [k for k in range(2, samples + 1) if k == samples or k.bit_count() == 1]

    def chances(chance: Callable[[int, int, int], float]) -> dict[int, Share]:
        return {
            k: Share.of(
                [(group, chance(k, sum(each), len(each))) for group, each in tries if len(each) >= k], len(tries)
            )
            for k in ks
        }

    return Score(
        **dict(Rate.of([entry.outcome for entry in entries.values()], (entry.group for entry in entries.values()))),
        pass_at=chances(any_of),
        pass_all=chances(all_of),
        cost=_cost([episode for entry in entries.values() if (episode := entry.scored)], price),
    )


def _cost(episodes: Sequence[Episode], price: Price | None) -> Cost | None:
    if not episodes:
        return None
    usage = sum((episode.usage for episode in episodes), Usage())
    own = [[e.message for e in episode.path[episode.branch :] if e.author == "policy"] for episode in episodes]
    return Cost(
        turns=fmean(map(len, own)),
        tool_calls=fmean(sum(len(turn.tool_calls) for turn in turns) for turns in own),
        prompt_tokens=usage.prompt_tokens / len(episodes),
        sampled_tokens=usage.sampled_tokens / len(episodes),
        money=cost_of(usage, price) / len(episodes) if price and usage.tokens else None,
    )


def _breakdowns(entries: Entries) -> tuple[dict[str, Entries], dict[str, Entries]]:
    return _split(entries, lambda entry: entry.task.family), _split(entries, lambda entry: entry.kind)


def _split(entries: Entries, name_of: Callable[[Entry], str]) -> dict[str, Entries]:
    parts: defaultdict[str, dict[Key, Entry]] = defaultdict(dict)
    for key, entry in entries.items():
        parts[name_of(entry)][key] = entry
    return {name: parts[name] for name in sorted(parts) if name}
