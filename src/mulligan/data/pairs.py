"""Fair preference pairs: a pass and a failure that had the same chance, and differ only in what the policy did."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from mulligan.core.contexts import context_at
from mulligan.core.episode import FINISHED, Episode
from mulligan.core.skills import BLAMELESS
from mulligan.core.tree import node_ids
from mulligan.data.examples import load_example, select
from mulligan.data.leaks import find_leak
from mulligan.store import Store

Unfairness = Literal[
    "no_failure_to_pair",
    "different_state",
    "different_feedback",
    "not_the_policys_turns",
    "different_context",
    "different_budget",
    "guided",
]
"""In the order of the checks, so a later one is a nearer miss."""


@dataclass(frozen=True)
class Pair:
    chosen: Episode
    rejected: Episode
    branch: int
    """The paths are equal before this index, where each has another assistant turn."""
    guided: bool
    """The policy saw private guidance on either side."""


def select_pairs(
    store: Store, methods: Collection[str] = (), jobs: Collection[str] = (), *, guided: bool = False
) -> Iterator[Pair | str]:
    """For each candidate of these methods and jobs, or of all, its best pair or the reason why it has none.

    The rejected side is a failure of those jobs by any method, or one that was repaired in them, so a later job
    changes no earlier pair. Only one task's episodes are in memory at a time.
    """
    passes = defaultdict(list)
    for candidate, rejection in select(store, methods, jobs):
        if rejection is None or rejection == "duplicate":  # of two equal examples, only the second may have a fair pair
            passes[candidate.task].append(candidate)
        else:
            yield rejection
    failed = set(store.episode_ids(outcome="failed", split="train")) - store.findings.vetoed()
    attempts = defaultdict(set)
    for candidate in store.candidates():
        if not jobs or candidate.job in jobs:
            attempts[candidate.task].add(candidate.id)
    for task in sorted(passes):
        examples = [load_example(store, candidate).episode for candidate in passes[task]]
        ids = sorted(failed & (attempts[task] | {example.parent for example in examples}))
        rivals = [failure for failure in map(store.episode, ids) if failure and _can_lose(store, failure)]
        yield from _pair_up(examples, rivals, guided)


def turns_from(episode: Episode, start: int) -> tuple[int, ...]:
    """The indices of the assistant's turns, mistakes included. From a pair's branch, they are the ones compared."""
    events = enumerate(episode.path[start:], start)
    return tuple(i for i, e in events if e.message.role == "assistant" and e.kind != "aside" and e.author != "loop")


def _can_lose(store: Store, failure: Episode) -> bool:
    """Whether the failure is the policy's own, in a known state. No review has looked for leaks in a failure."""
    if failure.recorded or failure.omission or failure.verdict.error:
        return False
    if (diagnosis := store.findings.diagnosis(failure.id)) and diagnosis.cause in BLAMELESS:
        return False
    written = list(turns_from(failure, failure.branch))
    return not (failure.guidance and find_leak(failure.path, written, failure.guidance, hidden=""))


def _pair_up(examples: Sequence[Episode], failures: Sequence[Episode], allow_guided: bool) -> Iterator[Pair | str]:
    """Each distinct passing path is chosen once. Equally near failures take turns at being rejected."""
    nodes = {episode.id: node_ids(episode.path) for episode in (*examples, *failures)}
    leaf = {id: path[-1] for id, path in nodes.items()}
    uses: Counter[str] = Counter()
    for chosen in sorted(examples, key=lambda example: (_was_guided(example), leaf[example.id])):
        if uses[leaf[chosen.id]]:
            yield "duplicate"
            continue
        shared = [len(set(nodes[chosen.id]) & set(nodes[failure.id])) for failure in failures]
        matches = [_match(chosen, failure, n, allow_guided) for failure, n in zip(failures, shared, strict=True)]
        if pairs := [match for match in matches if isinstance(match, Pair)]:
            best = min(pairs, key=lambda p: (-p.branch, p.guided, uses[leaf[p.rejected.id]], leaf[p.rejected.id]))
            uses.update([leaf[chosen.id], leaf[best.rejected.id]])
            yield best
        else:
            yield max(matches, key=get_args(Unfairness).index, default="no_failure_to_pair")


def _match(chosen: Episode, rejected: Episode, branch: int, allow_guided: bool) -> Pair | Unfairness:
    sides = (chosen, rejected)
    if (chosen.environment, chosen.agent, chosen.faults) != (rejected.environment, rejected.agent, rejected.faults):
        return "different_state"
    if any(event.kind == "note" for side in sides for event in side.path[branch:]):
        return "different_feedback"
    if not all(_is_own_work(side, branch) for side in sides):
        return "not_the_policys_turns"
    if not all(branch in turns_from(side, branch) for side in sides):
        return "different_context"
    if chosen.path[branch].message == rejected.path[branch].message:
        return "different_context"
    if context_at(chosen.path, branch) != context_at(rejected.path, branch):
        return "different_context"
    if not _fits_budget(chosen, rejected):
        return "different_budget"
    guided = any(map(_was_guided, sides))
    return "guided" if guided and not allow_guided else Pair(chosen, rejected, branch, guided)


def _is_own_work(episode: Episode, start: int) -> bool:
    """Turns before an episode's own branch point were planted, or sampled in another episode under its terms."""
    return all(i >= episode.branch and episode.path[i].author == "policy" for i in turns_from(episode, start))


def _fits_budget(chosen: Episode, rejected: Episode) -> bool:
    """Whether the pass would have come about under the failure's limits too, so that one budget explains both."""
    stop = rejected.verdict.stop_reason
    if rejected.sampling not in (None, chosen.sampling) or (stop == "context_full" and chosen.model != rejected.model):
        return False
    needed, used = len(turns_from(chosen, rejected.branch)), len(turns_from(rejected, rejected.branch))
    if rejected.max_turns is None:  # an imported log does not say what its limit was
        return stop in FINISHED or needed <= used
    return needed <= rejected.max_turns


def _was_guided(episode: Episode) -> bool:
    """With `ur` only the user knew the skill, and the correction is part of the visible context."""
    return bool(episode.guidance) and episode.method != "ur"
