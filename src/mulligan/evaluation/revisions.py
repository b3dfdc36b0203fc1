"""Agent-R's measures: how soon the actor finds its mistake, and how much it loops."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from mulligan.core.episode import Episode
from mulligan.core.record import Record
from mulligan.methods.agent_r.revision import AT_END, FOUND, cut_of
from mulligan.methods.agent_r.trajectory import Trajectory
from mulligan.store import Store

LOOP_LENGTHS = range(1, 6)


class Revisions(Record):
    scored: int
    verified: int
    cut_by_critic: int
    """The others were cut at the end of their bad path."""
    length: float
    """The mean number of steps of the bad path that a revision keeps. It falls as mistakes are found sooner."""


class Loops(Record):
    failures: int
    repeats: dict[int, float]
    """For each length, how often in a failed episode that many actions are at once made again, as a mean."""


class RevisionMetrics(Record):
    revisions: dict[int, Revisions]
    """By round."""
    loops: dict[int, Loops]
    """Of the collected episodes, by round."""
    held_out_loops: dict[str, Loops]
    """Of the episodes on test tasks, by model."""


def revision_metrics(store: Store) -> RevisionMetrics | None:
    """None if the run has no revisions."""
    revised: defaultdict[int, list[Episode]] = defaultdict(list)
    for episode in store.episodes(method="agent-r"):
        if episode.variant in (FOUND, AT_END) and episode.verdict.outcome != "unscored":
            revised[episode.round].append(episode)
    if not revised:
        return None
    collected: defaultdict[int, list[Sequence[str]]] = defaultdict(list)
    for episode in store.episodes(method="collect", outcome="failed"):
        collected[episode.round].append(_own_actions(episode))
    held_out: defaultdict[str, list[Sequence[str]]] = defaultdict(list)
    for episode in store.episodes(split="test", outcome="failed"):
        held_out[episode.model].append(_own_actions(episode))
    return RevisionMetrics(
        revisions={round: _revisions(store, revised[round]) for round in sorted(revised)},
        loops={round: _loops(collected[round]) for round in sorted(collected)},
        held_out_loops={model: _loops(failures) for model, failures in held_out.items()},
    )


def count_repeats(actions: Sequence[str], length: int) -> int:
    """A-B-A-B-A-B holds two repeats of length 2. A-A-A-A holds three of length 1, and so none of length 2."""
    repeats, start = 0, 0
    while start + 2 * length <= len(actions):
        block = actions[start : start + length]
        is_shorter_loop = any(block[shift:] == block[:-shift] for shift in range(1, length) if length % shift == 0)
        if block == actions[start + length : start + 2 * length] and not is_shorter_loop:
            repeats, start = repeats + 1, start + length
        else:
            start += 1
    return repeats


def _revisions(store: Store, episodes: Sequence[Episode]) -> Revisions:
    cuts = [cut_of(episode) for episode in episodes]
    reviews = filter(None, (store.review(episode.id) for episode in episodes))
    return Revisions(
        scored=len(episodes),
        verified=sum(review.rejection is None for review in reviews),
        cut_by_critic=sum(cut.found for cut in cuts),
        length=fmean(cut.step + 1 for cut in cuts),
    )


def _loops(failures: Sequence[Sequence[str]]) -> Loops:
    repeats = {length: fmean(count_repeats(actions, length) for actions in failures) for length in LOOP_LENGTHS}
    return Loops(failures=len(failures), repeats=repeats)


def _own_actions(episode: Episode) -> Sequence[str]:
    """A planted mistake, which can itself be a repeat, is not the policy's doing."""
    return Trajectory.of(episode.model_copy(update={"path": episode.path[episode.branch :]})).actions
