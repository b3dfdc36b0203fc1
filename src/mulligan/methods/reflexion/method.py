"""Reflexion as a repair method, with the parts that `reflect` shares."""

from collections.abc import Collection
from dataclasses import replace

from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.model import Model
from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.methods.attempt import Attempt
from mulligan.methods.job import Job
from mulligan.methods.reflexion.asking import Ask, ask_model
from mulligan.methods.reflexion.episodes import task_of, trace_of
from mulligan.methods.reflexion.evaluators import find_symptoms
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson, most_relevant
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.reflector import Reflector
from mulligan.rollout.branching import Branch


class ReflexionMethod:
    """Branches from the start, with the agent's reflections on its earlier tries as private guidance.

    One instance serves one job. The reflector defaults to the job's own model. Lessons that were taught by a test
    task, or by one of `held_out`, are never recalled.
    """

    def __init__(
        self, settings: ReflexionSettings, reflector: Model | None = None, held_out: Collection[str] = ()
    ) -> None:
        self.settings = settings
        self.file = LessonFile(settings.lessons) if settings.lessons else None
        self._reflector = reflector
        self._held_out = set(held_out)
        # Read once, so that what a task is told never depends on which other task finished first.
        self._lessons = self.file.read() if self.file else []
        self._usable: list[Lesson] | None = None

    async def __call__(self, attempt: Attempt) -> Branch | str:
        job, last = attempt.job, (attempt.failure, *attempt.earlier)[-1]
        if job.runner.factory.cls.hidden_verifier:
            raise MulliganError(
                f"{job.runner.factory.name} hides its verifier, whose verdict must not start a Reflexion retry; "
                "use `mulligan reflect`, which retries on visible feedback"
            )
        if attempt.was_planted():
            return "planted_mistake"
        if last.passed:  # the review turned it down, or more examples are wanted: there is no failure to reflect on
            return attempt.branch(guidance=last.guidance, variant=last.variant)
        trace, reflect = trace_of(last), Reflector(self.asker(job, attempt.origin.seed), self.settings)
        feedback = " ".join(find_symptoms(trace, max_steps=None))
        reflection, memory = await reflect(task_of(last), trace, feedback, self.memory_after(job, last))
        return replace(attempt.branch(guidance=str(memory), variant=reflection.quality), spent=reflection.usage)

    def learn(self, example: Episode) -> None:
        """Keep the reflection behind a try that the review accepted."""
        reflections = Memory.read(example.guidance).reflections
        if self.file and reflections and example.split == "train" and example.variant != "vague":
            lesson = Lesson.learned(reflections[-1], example.task, trace_of(example), example.job)
            self.file.add(lesson, self.settings.max_lessons)

    def asker(self, job: Job, seed: int, **sampling: float) -> Ask:
        assert job.agent is not None
        changes = {"max_tokens": self.settings.reflection_tokens, **sampling}
        return ask_model(self._reflector or job.agent.model, job.agent.sampling.model_copy(update=changes), seed)

    def memory_after(self, job: Job, episode: Episode) -> Memory:
        """What a retry was told. After a first attempt, which was told nothing, the lessons that suit it."""
        if episode.parent:
            return Memory.read(episode.guidance)
        if self._usable is None:  # a resumed job must not see what it stored before it was stopped
            self._usable = [lesson for lesson in self.without_held_out(job, self._lessons) if lesson.job != job.id]
        return Memory(lessons=tuple(lesson.text for lesson in self.recall(self._usable, episode)))

    def without_held_out(self, job: Job, lessons: list[Lesson]) -> list[Lesson]:
        """A task can have been held out since it taught its lesson."""
        test = {task.fingerprint for task in job.runner.factory.tasks("test")}
        held_out = self._held_out | test | job.store.held_out_tasks()
        return [lesson for lesson in lessons if held_out.isdisjoint(lesson.tasks)]

    def recall(self, lessons: list[Lesson], failure: Episode) -> list[Lesson]:
        query = " ".join([failure.task.prompt, *map(str, trace_of(failure).steps)])
        return most_relevant(lessons, query, self.settings.recall)
