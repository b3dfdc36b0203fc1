"""Choosing a run's examples. Every candidate ends as an example or as a named rejection."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from mulligan.core.episode import Episode, Review
from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.store import Candidate, Store


@dataclass(frozen=True)
class Example:
    episode: Episode
    review: Review

    @property
    def kind(self) -> Literal["first_action", "recovery", "success"]:
        """A recovery keeps a mistake as context. A first action stands where a mistake was, and shows none."""
        episode, trained = self.episode, self.review.trained
        turns = [index for index, event in enumerate(episode.path) if event.message.role == "assistant"]
        slipped = any(index >= episode.branch and index not in trained for index in turns)
        if slipped or episode.keeps_mistake:
            return "recovery"
        return "first_action" if episode.parent else "success"


class Funnel(Record):
    candidates: int
    examples: int
    rejections: dict[str, int]

    @classmethod
    def of(cls, counts: Counter[str | None]) -> "Funnel":
        """From the candidates counted by rejection, which is None for an example."""
        named = {reason: count for reason, count in counts.most_common() if reason}
        return cls(candidates=counts.total(), examples=counts[None], rejections=named)


def select(
    store: Store, methods: Collection[str] = (), jobs: Collection[str] = (), *, recorded: bool = False
) -> Iterator[tuple[Candidate, str | None]]:
    """Each candidate of these methods and jobs, or of all, with the reason why it is no example, if there is one."""
    held_out, vetoed = store.held_out_tasks(), store.findings.vetoed()
    failed_by_label = store.findings.failed_by_label()
    barred = vetoed | failed_by_label
    twins = {c.content for c in store.candidates() if c.id in barred} if barred else set()
    seen: set[str | None] = set()
    present: set[str] = set()
    for candidate in store.candidates():
        present.add(candidate.method)
        if (methods and not belongs(candidate.method, methods)) or (jobs and candidate.job not in jobs):
            continue
        if candidate.review.rejection:
            yield candidate, candidate.review.rejection
        elif candidate.task in held_out:  # the environment has moved it to the test split
            yield candidate, "held_out_task"
        elif candidate.id in failed_by_label:
            yield candidate, "labelled_failed"
        elif candidate.content in twins:  # the same example must not come back by way of a duplicate
            yield candidate, "vetoed"
        elif candidate.review.scope == "recorded" and not recorded:
            yield candidate, "not_replayed"
        elif candidate.content in seen:
            yield candidate, "duplicate"
        else:
            seen.add(candidate.content)
            yield candidate, None
    if absent := sorted(set(methods) - present):
        raise MulliganError(f"the run has nothing from {', '.join(absent)}; choose among {', '.join(sorted(present))}")


def belongs(method: str, methods: Collection[str]) -> bool:
    """The rollouts of a method's search go with the method."""
    return method in methods or method.removesuffix("-search") in methods


def load_example(store: Store, candidate: Candidate) -> Example:
    episode = store.episode(candidate.id)
    if episode is None:
        raise MulliganError(f"{store.folder} is damaged: example {candidate.id} has no episode")
    return Example(episode, candidate.review)
