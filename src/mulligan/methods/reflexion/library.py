"""Reflexion around an agent of the user's own."""

import logging
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse
from mulligan.core.model import Model, Sampling
from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.core.tasks import Task
from mulligan.methods.reflexion.calling import Call, call_blocking, call_concurrently, finish
from mulligan.methods.reflexion.evaluators import Evaluator
from mulligan.methods.reflexion.functions import Function, as_actor, as_ask, as_external
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson, most_relevant
from mulligan.methods.reflexion.loop import run_trials
from mulligan.methods.reflexion.memory import Memory
from mulligan.methods.reflexion.reflector import Reflector
from mulligan.methods.reflexion.trial import ReflexionResult

log = logging.getLogger(__name__)


class Reflexion:
    """Retries an agent, with its own reflections on what went wrong. Every function may be sync or async.

    Parameters
    ----------
    agent
        Takes `(prompt)` or `(task, reflections)`, and returns its answer or a `Trace`.
    reflector
        Takes `(prompt)` or `(task, trajectory)` and returns text, or is a `Model`. None gives plain retries.
    evaluator
        Takes `(answer)` or `(task, answer)`, and returns a bool, a score from 0 to 1, or `(passed, feedback)`.
        Nothing else can verify an answer.
    judge
        Self-evaluation, for when there is no evaluator. It has the forms of a reflector.
    trials
        The most trials for a task, the first included.
    max_steps
        The heuristics fail a trial that takes more steps.
    settings
        The fields of `ReflexionSettings`, such as `lessons="lessons.jsonl"`.
    """

    def __init__(
        self,
        agent: Function,
        *,
        reflector: Function | Model | None,
        evaluator: Function | None = None,
        judge: Function | Model | None = None,
        trials: int = 5,
        max_steps: int = 30,
        **settings: Any,
    ) -> None:
        if not isinstance(trials, int) or trials < 1:
            raise MulliganError(f"trials is {trials!r}; give a whole number from 1 up, since some tasks never pass")
        self.settings = parse(ReflexionSettings, settings)
        self._agent, self._reflector, self._evaluator, self._judge = agent, reflector, evaluator, judge
        self._trials, self._max_steps = trials, max_steps
        self._file = LessonFile(self.settings.lessons) if self.settings.lessons else None

    def run(self, task: str, *, held_out: bool = False) -> ReflexionResult:
        """A task that is `held_out`, as a test or development task is, leaves no lesson and gets none of its own."""
        return finish(self._solve(task, held_out, call_blocking))

    async def arun(self, task: str, *, held_out: bool = False) -> ReflexionResult:
        """`run` for async code. Many can go at once."""
        return await self._solve(task, held_out, call_concurrently)

    async def _solve(self, prompt: str, held_out: bool, call: Call) -> ReflexionResult:
        if not isinstance(prompt, str):
            raise MulliganError(f"the task is a {type(prompt).__name__}; give it as text")
        settings, task = self.settings, Task(id="", prompt=prompt)
        sampled, greedy = (Sampling(temperature=heat, max_tokens=settings.reflection_tokens) for heat in (1, 0))
        external = None if self._evaluator is None else as_external(self._evaluator, prompt, call)
        judge = None if self._judge is None else as_ask(self._judge, "judge", greedy, call)
        ask = None if self._reflector is None else as_ask(self._reflector, "reflector", sampled, call)
        result = await run_trials(
            prompt,
            as_actor(self._agent, prompt, call),
            Evaluator(settings, self._max_steps, external, judge),
            Reflector(ask, settings) if ask else None,
            self._recall(task, held_out),
            range(1, self._trials + 1),
        )
        if result.error:
            log.warning("The task is unscored: %s", result.error)
        try:
            if not held_out:
                self._learn(task, result)
        except MulliganError as error:  # a verified answer is worth more than its lesson
            log.warning("The lesson was not kept: %s", error)
        return result

    def _recall(self, task: Task, held_out: bool) -> Memory:
        stored = self._file.read() if self._file else []
        usable = [lesson for lesson in stored if not (held_out and task.fingerprint in lesson.tasks)]
        return Memory(lessons=tuple(lesson.text for lesson in most_relevant(usable, task.prompt, self.settings.recall)))

    def _learn(self, task: Task, result: ReflexionResult) -> None:
        if self._file and result.verified and len(result.trials) > 1:
            failure, success = result.trials[-2:]
            if failure.reflection and failure.reflection.quality != "vague":
                self._file.add(Lesson.learned(failure.reflection.text, task, success.trace), self.settings.max_lessons)
