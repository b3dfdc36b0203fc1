"""Tests a diagnosis by replay: does the policy, unguided, do better from before the turn than from after it?"""

from math import comb

from mulligan.core.episode import Episode
from mulligan.core.skills import Diagnosis
from mulligan.core.tree import Path, turn_end
from mulligan.methods.job import Job
from mulligan.methods.resft import is_over
from mulligan.rollout.branching import Branch

SIGNIFICANCE = 0.05


async def confirm(job: Job, failure: Episode, diagnosis: Diagnosis, samples: int) -> Diagnosis:
    """Takes `samples` from each side, under the failure's faults. Stopping early would spoil the test."""

    async def outcomes(side: str, history: Path) -> list[bool]:
        if is_over(failure, history):  # going on from the last turn can only end as the episode did
            return [False] * samples
        scored = []
        for sample in range(samples):
            lineage = {"parent": failure.id, "faults": failure.faults, "keeps_mistake": side == "after"}
            origin = job.origin(f"replay-{side}", failure.task, "train", failure.seed, index, sample, **lineage)
            episode = job.stored(origin)
            if episode is None and (briefing := await job.brief(origin)):
                episode = await job.run(Branch(origin, history), briefing)
            if episode and episode.verdict.outcome != "unscored":
                scored.append(episode.passed)
        return scored

    index = diagnosis.message_index
    before = await outcomes("before", failure.path[:index])
    rest = failure.path[: turn_end(failure.path, index)]
    after = await outcomes("after", rest)
    p = fisher_one_sided(sum(before), len(before), sum(after), len(after))
    ends = is_over(failure, rest)
    later = "none can after it, since the episode ends there" if ends else f"{sum(after)}/{len(after)} from after it"
    replay = f"{sum(before)}/{len(before)} pass from before the turn, and {later}; p = {p:.3f}."
    return diagnosis.model_copy(update={"status": "verified" if p < SIGNIFICANCE else "hypothesis", "replay": replay})


def fisher_one_sided(passed: int, tries: int, other_passed: int, other_tries: int) -> float:
    """The chance that the first group would get at least this many of the passes, if the groups did not differ."""
    total = passed + other_passed
    ways = sum(comb(tries, share) * comb(other_tries, total - share) for share in range(passed, total + 1))
    return ways / comb(tries + other_tries, total)
