"""Reflexion beside plain retries over an environment's tasks, and each lesson beside a plain retry."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mulligan.core.episode import Episode
from mulligan.core.errors import EnvError
from mulligan.core.model import Usage
from mulligan.core.record import derive_seed
from mulligan.core.skills import Lift
from mulligan.core.tasks import Split, Task
from mulligan.methods.job import Job
from mulligan.methods.reflexion.lessons import Lesson
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.method import ReflexionMethod
from mulligan.methods.reflexion.retrying import EvaluatorKind, Retrier, Series
from mulligan.rollout.branching import Branch


@dataclass(frozen=True)
class Comparison:
    retrier: Retrier
    reflexion: Series
    control: Series


async def compare(
    job: Job,
    method: ReflexionMethod,
    tasks: Sequence[Task],
    split: Split,
    *,
    trials: int,
    evaluator: EvaluatorKind,
    faults: float,
) -> dict[str, Comparison]:
    """By task fingerprint. A task whose first trial is unscored has no entry."""
    comparisons: dict[str, Comparison] = {}

    async def solve(task: Task) -> None:
        # A first trial is told nothing, so on a train task it is a collected episode like any other.
        origin = job.origin("collect" if split == "train" else "first-trial", task, split)
        first = job.stored(origin)
        try:
            briefing = await job.runner.brief(task)
        except EnvError as error:
            if not first:  # a crash now must not replace a trial that was scored before
                job.record_unscored(origin, error)
            return
        if random.Random(origin.seed).random() < faults:
            origin = origin.model_copy(update={"faults": briefing.schedule(derive_seed(origin.seed, "trouble"))})
        first = first or await job.run(Branch(origin), briefing)
        if first.verdict.outcome == "unscored":
            return
        retrier = Retrier(job, method, evaluator, first, briefing)
        reflexion, control = await retrier.run("reflexion", trials), await retrier.run("retry", trials)
        comparisons[task.fingerprint] = Comparison(retrier, reflexion, control)
        if reflexion.accepted and (decision := job.store.review(reflexion.episodes[-1].id)) and not decision.rejection:
            method.learn(reflexion.episodes[-1])

    await job.for_each("reflect", tasks, solve)
    return comparisons


async def measure_lessons(
    job: Job, method: ReflexionMethod, lessons: list[Lesson], comparisons: Sequence[Comparison]
) -> dict[str, Lift]:
    """Retry failures with one lesson and no reflection, beside the control's first retry. By lesson id.

    A lesson is never tried on a task that taught it, where it could pass by giving the answer away.
    """
    lessons = method.without_held_out(job, lessons)
    pairs: defaultdict[str, list[tuple[bool, bool]]] = defaultdict(list)

    async def probe(item: tuple[Retrier, Episode, Lesson]) -> None:
        retrier, plain, lesson = item
        origin, memory = retrier.origin("lesson", lesson.id), Memory(lessons=(lesson.text,))
        guided = job.stored(origin) or await retrier.run_guided(origin, memory, Usage(), skill=lesson.as_skill().label)
        if guided.verdict.outcome != "unscored":
            pairs[lesson.id].append((guided.passed, plain.passed))

    probes = [
        (each.retrier, plain, lesson)
        for each in comparisons
        for plain in each.control.episodes[1:2]
        if not (first := each.retrier.first).passed and plain.verdict.outcome != "unscored"
        for lesson in method.recall([other for other in lessons if first.task.fingerprint not in other.tasks], first)
    ]
    await job.for_each("measure lessons", probes, probe)
    return {
        id: Lift(failures=len(tried), with_skill=sum(a for a, _ in tried), without_skill=sum(b for _, b in tried))
        for id, tried in pairs.items()
    }
