"""`show`: one episode, with its diagnosis and its repairs."""

from pathlib import Path

from mulligan.core.episode import Episode, Review
from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.core.skills import Diagnosis
from mulligan.pipeline.commands.diagnose import first_attempts
from mulligan.store import Store


class Reviewed(Record):
    episode: Episode
    review: Review | None


class Shown(Reviewed):
    diagnosis: Diagnosis | None
    branches: list[Reviewed]


def show(run: str | Path, episode: str | None = None) -> Shown:
    """`episode` is an id, or its start. Without one, the run's first failure is shown."""
    with Store.open(run) as store:
        if episode is None:
            episode = next(iter(first_attempts(store, None, outcome="failed") or store.episode_ids()), None)
        if episode is None:
            raise MulliganError(f"{run} holds no episode yet; collect or import some")
        found = store.find(episode)
        branches = filter(None, map(store.episode, store.branches(found.id)))
        return Shown(
            episode=found,
            review=store.review(found.id),
            diagnosis=store.findings.diagnosis(found.id),
            branches=[Reviewed(episode=branch, review=store.review(branch.id)) for branch in branches],
        )
