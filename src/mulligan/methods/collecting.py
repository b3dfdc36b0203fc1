"""First attempts by the policy, and demonstrations by the reference solution."""

import logging
import random
from collections.abc import Sequence

from mulligan.core.episode import Origin
from mulligan.core.errors import MulliganError
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.methods.job import Job
from mulligan.methods.planting import plant_mistake
from mulligan.rollout.branching import Branch, Briefing

log = logging.getLogger(__name__)


async def collect(job: Job, tasks: Sequence[Task], *, samples: int, faults: float, mistakes: float) -> None:
    """`faults` and `mistakes` are the shares of episodes that meet a fault, or start from a planted mistake."""
    unplanted = 0

    async def attempt(item: tuple[Task, int]) -> None:
        nonlocal unplanted
        task, sample = item
        origin = job.origin("collect", task, "train", sample)
        if job.stored(origin) or not (briefing := await job.brief(origin)):
            return
        draw = random.Random(origin.seed).random()
        branch = troubled(origin, briefing, draw, faults=faults, mistakes=mistakes)
        unplanted += faults <= draw < faults + mistakes and not branch.context
        await job.run(branch, briefing)

    await job.for_each("collect", [(task, sample) for task in tasks for sample in range(samples)], attempt)
    if unplanted:
        log.warning("%d episodes got no planted mistake, since their tasks have no reference() with calls.", unplanted)


def troubled(origin: Origin, briefing: Briefing, draw: float, *, faults: float, mistakes: float) -> Branch:
    """A first attempt. `draw`, from 0 to 1, decides whether it meets a fault, starts from a mistake, or is clean."""
    seed = derive_seed(origin.seed, "trouble")
    if draw < faults:
        return Branch(origin.model_copy(update={"faults": briefing.schedule(seed)}))
    if draw < faults + mistakes and (mistake := plant_mistake(briefing, seed)):
        return Branch(origin.model_copy(update={"variant": mistake.kind, "keeps_mistake": True}), context=mistake.steps)
    return Branch(origin)


async def demonstrate(job: Job, tasks: Sequence[Task]) -> None:
    async def play(task: Task) -> None:
        origin = job.origin("demonstration", task, "train")
        if job.stored(origin) or not (briefing := await job.brief(origin)):
            return
        if not (briefing.demonstration and isinstance(briefing.demonstration[-1], str)):
            raise MulliganError(f"a warm start needs a reference() that ends with the answer; task {task.id} has none")
        await job.run(Branch(origin, script=briefing.demonstration), briefing)

    await job.for_each("demonstrate", tasks, play)
