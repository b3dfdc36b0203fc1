"""A skill's lift: how much more often a branch passes with it than without, from the same node."""

from collections.abc import Sequence

from mulligan.core.episode import Episode
from mulligan.core.skills import Diagnosis, Lift, Skill
from mulligan.methods.attempt import Attempt
from mulligan.methods.job import Job
from mulligan.methods.resft import CONTROLS, METHODS


async def passes_with_and_without(
    job: Job, skill: Skill, failure: Episode, diagnosis: Diagnosis | None
) -> tuple[bool, bool] | None:
    """One try of each kind. None if either has no score, or there is nowhere to branch."""
    guided = "forward" if failure.keeps_mistake and diagnosis and diagnosis.message_index < failure.branch else "sr"
    passed = []
    for method in (guided, CONTROLS[guided]):
        key = (failure.seed, diagnosis.message_index if diagnosis else None, skill.text)
        origin = job.origin(method, failure.task, "train", *key, parent=failure.id, faults=failure.faults)
        episode = job.stored(origin)
        if episode is None and (briefing := await job.brief(origin)):
            branch = await METHODS[method](Attempt(job, origin, failure, diagnosis, briefing, skill, ()))
            episode = None if isinstance(branch, str) else await job.run(branch, briefing)
        if episode is None or episode.verdict.outcome == "unscored":
            return None
        passed.append(episode.passed)
    return passed[0], passed[1]


def lift_of(pairs: Sequence[tuple[bool, bool]]) -> Lift | None:
    with_skill, without_skill = sum(guided for guided, _ in pairs), sum(plain for _, plain in pairs)
    return Lift(failures=len(pairs), with_skill=with_skill, without_skill=without_skill) if pairs else None
