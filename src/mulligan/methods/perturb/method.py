"""Perturbs a run's verified passes, as a resumable job that needs no model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mulligan.core.episode import FIRST_ATTEMPTS, Episode, Origin, Review
from mulligan.core.errors import EnvError, ModelError, MulliganError, ReplayError
from mulligan.core.record import derive_seed
from mulligan.data.examples import load_example, select
from mulligan.data.review import PERTURB, review, with_reference
from mulligan.envs.loading import EnvironmentFactory
from mulligan.methods.job import Job, for_each
from mulligan.methods.perturb.mending import Mender
from mulligan.methods.perturb.perturbations import KINDS, Kind, Perturbation, perturbations
from mulligan.store import Candidate, Store

log = logging.getLogger(__name__)


def verified_passes(
    store: Store, factory: EnvironmentFactory, dev_share: float, wanted: Callable[[Candidate], bool] = lambda _: True
) -> Iterator[Episode]:
    """The policy's passes, demonstrations and replayed imports of this environment that could be examples.

    Duplicates are found among these alone, since a pass's twin may be a repair, or in a job that is not wanted.
    """
    held_out, seen = factory.held_out(dev_share), set[str | None]()
    for candidate, rejection in select(store):
        is_pass = rejection in (None, "duplicate") and candidate.method in (*FIRST_ATTEMPTS, "demonstration")
        if is_pass and wanted(candidate) and candidate.task not in held_out and candidate.content not in seen:
            episode = load_example(store, candidate).episode
            if factory.made(episode):
                seen.add(candidate.content)
                yield episode


def planned(job: Job, source: Episode, kind: Kind) -> list[tuple[Origin, Perturbation]]:
    """Each perturbation of this kind that the source allows, in the order in which they are tried."""
    options = perturbations(source, kind, derive_seed(job.seed, source.task.fingerprint, source.seed, kind))
    lineage = {"parent": source.id, "faults": source.faults, "keeps_mistake": True}
    return [
        (job.origin(PERTURB, source.task, source.split, kind, number, variant=option.variant, **lineage), option)
        for number, option in enumerate(options)
    ]


async def decide(
    job: Job, origin: Origin, source: Episode, perturbation: Perturbation, source_review: Review | None = None
) -> Review:
    """Try a perturbation and store what came of it, unless that is done. A held-out one is never a candidate.

    A source that is new to the run is stored with its first item, so that clean and perturbed examples share tasks.
    """
    store, is_held_out = job.store, origin.split != "train"
    decision = store.review(origin.id)  # a held-out one has it from a time when its task was a train task
    if decision and decision.rejection != "unscored":
        return decision
    if is_held_out and not decision and store.outcome(origin.id):
        return Review()
    episode, decision = await _try(job, origin, source, perturbation)
    if not (decision.rejection or store.outcome(source.id)):
        store.add(source, source_review)
    if episode and not (is_held_out and decision.rejection):
        store.add(episode, None if is_held_out else decision)
    elif not is_held_out:
        store.reject(origin, decision)
    return decision


async def _try(job: Job, origin: Origin, source: Episode, perturbation: Perturbation) -> tuple[Episode | None, Review]:
    runner = job.runner
    if job.lacks_loop_of(source):
        raise MulliganError(f"the passes were made by the agent {source.agent}; pass --agent again")
    if source.agent and any(event.author == "loop" or event.kind == "interrupted" for event in source.path):
        return None, Review(rejection="loop_intervened")
    try:
        mended = await Mender(runner, origin, source, perturbation).mend()
        if isinstance(mended, Review):
            return None, mended
        mended = await runner.with_contexts(mended, job.agent)
        briefing = await runner.brief(origin.task)
    except (EnvError, ModelError) as error:
        return None, Review(
            rejection="replay_differs" if isinstance(error, ReplayError) else "unscored", detail=str(error)
        )
    episode = with_reference(mended, briefing.reference_calls)
    # A held-out item must pass the same checks as an example.
    return episode, await review(episode.model_copy(update={"split": "train"}), briefing.hidden, runner)


@dataclass
class _Case:
    source: str
    kind: Kind
    tries: int = 0
    accepted: int = 0
    closed: bool = False


async def perturb_all(job: Job, sources: Sequence[str], *, attempts: int, keep: int, budget: int | None) -> None:
    """Each kind gets up to `attempts` tries at each source, and stops once it has `keep` examples."""
    cases = [_Case(source, kind) for source in sources for kind in KINDS]
    crashes: list[str] = []

    async def advance(case: _Case) -> None:
        source = job.store.episode(case.source)
        assert source is not None
        if not (options := planned(job, source, case.kind)):
            origin = job.origin(PERTURB, source.task, "train", case.kind, parent=source.id)
            job.store.reject(origin, Review(rejection="nothing_to_perturb", detail=case.kind))
            case.closed = True
            return
        origin, perturbation = options[case.tries]
        decision = await decide(job, origin, source, perturbation)
        case.tries += 1
        case.accepted += decision.rejection is None
        if crashed := decision.rejection == "unscored":
            crashes.append(decision.detail)
        case.closed = crashed or case.accepted >= keep or case.tries >= min(attempts, len(options))

    while True:
        waiting = sorted((case for case in cases if not case.closed), key=lambda case: case.tries)
        if not (wave := waiting[: budget and budget - sum(case.tries for case in cases)]):
            break
        await for_each(PERTURB, wave, advance, job.concurrency)
    if crashes:
        log.warning(
            "%d perturbations could not be scored: %s. The same command tries them again.", len(crashes), crashes[0]
        )
