"""`show`: one episode, with its diagnosis and its repairs."""

from pathlib import Path

from mulligan.core.episode import Episode, Review
from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.core.skills import Diagnosis
from mulligan.data.exports.pseudonyms import Pseudonyms
from mulligan.pipeline.commands.diagnose import first_attempts
from mulligan.report.catalogue import EXAMPLE, Catalogue, Outline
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
        catalogue = Catalogue(store)
        found = catalogue.outlines[store.find(Pseudonyms(store).real(episode)).id]
        # A search branches from its own rollouts. Of those deeper in, only the repairs that it made are shown.
        deeper = [e for e in catalogue.descendants(found) if e.parent != found.id and not e.method.endswith("-search")]
        branches = [catalogue.outlines[id] for id in store.branches(found.id)] + deeper
        return Shown(
            **dict(_reviewed(store, found)),
            diagnosis=store.findings.diagnosis(found.id),
            branches=[_reviewed(store, branch) for branch in branches],
        )


def _reviewed(store: Store, outline: Outline) -> Reviewed:
    """An episode that passed its review still gets no loss if it is vetoed, held out or a duplicate."""
    episode, review = store.episode(outline.id), store.review(outline.id)
    assert episode is not None
    if review and not review.rejection and outline.fate != EXAMPLE:
        review = Review(rejection=outline.fate, scope=review.scope)
    return Reviewed(episode=episode, review=review)
