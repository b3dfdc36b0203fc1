"""Runs repair methods over a run's failures."""

from collections.abc import Mapping, Sequence

from mulligan.core.episode import Episode, Origin, Review
from mulligan.core.errors import ModelError
from mulligan.core.skills import Skill
from mulligan.diagnosis.rules import diagnose
from mulligan.diagnosis.skills import match_skills
from mulligan.methods.job import Job
from mulligan.methods.resft import Attempt, Method


async def repair(
    job: Job, failures: Sequence[str], methods: Mapping[str, Method], skills: Sequence[Skill], attempts: int
) -> set[str]:
    """Each method gets up to `attempts` tries at each failure, and stops at its first accepted example.

    Gives the failures that were repaired.
    """
    repaired: set[str] = set()

    async def repair_one(item: tuple[str, str]) -> None:
        failure_id, method = item
        failure = job.store.episode(failure_id)
        assert failure is not None
        for number in range(attempts):
            lineage = {"parent": failure.id, "faults": failure.faults}
            origin = job.origin(method, failure.task, "train", failure.seed, number, **lineage)
            if not job.stored(origin):
                await attempt(origin, number, failure)
            decision = job.store.review(origin.id)
            assert decision is not None
            if decision.rejection is None:
                repaired.add(failure_id)
            # An outage uses up no attempts, and a method that does not apply needs no more.
            if decision.rejection in (None, "unscored") or job.store.episode(origin.id) is None:
                return

    async def attempt(origin: Origin, number: int, failure: Episode) -> None:
        if not (briefing := await job.brief(origin)):
            return
        diagnosis = diagnose(failure.path, briefing.reference_calls)
        job.store.findings.add_diagnosis(failure.id, diagnosis)
        matched = match_skills(skills, failure.path, diagnosis)
        simulator = job.agent.user if job.agent else None
        try:
            branch = await methods[origin.method](
                Attempt(origin, number, failure, diagnosis, matched[number % len(matched)], simulator)
            )
        except ModelError as error:
            job.record_unscored(origin, error)
        else:
            if isinstance(branch, str):
                job.store.reject(origin, Review(rejection=branch))
            else:
                await job.run(branch, briefing)

    await job.for_each("repair", [(failure, method) for failure in failures for method in methods], repair_one)
    return repaired
