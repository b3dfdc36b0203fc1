"""The three kinds of evaluator: external, heuristic and self-evaluation."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.methods.reflexion.asking import Ask, Question
from mulligan.methods.reflexion.trial import Assessment, Trace
from mulligan.methods.reflexion.words import shorten

_LONGEST_CYCLE = 4
_JUDGE = "Is the task done, fully and correctly? Begin with YES or NO, then give your reason in one sentence."
_REFUSAL = re.compile(r"\W*(?:\w+:\W*)?(?:no|false)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Evaluator:
    """An external check has the last word. Without one, the heuristics come first, since they cost nothing."""

    settings: ReflexionSettings
    max_steps: int | None = None
    external: Callable[[Trace], Awaitable[Assessment | None]] | None = None
    judge: Ask | None = None

    async def __call__(self, task: str, trace: Trace) -> Assessment:
        symptoms = list(find_symptoms(trace, self.max_steps))
        if self.external and (checked := await self.external(trace)):
            feedback = " ".join([checked.feedback, *symptoms]).strip()
            return checked if checked.passed else replace(checked, feedback=feedback)
        if symptoms or not self.judge:
            return Assessment(not symptoms, " ".join(symptoms))
        opinion, usage = await self.judge(Question(task, shorten(str(trace), self.settings.trace_characters), _JUDGE))
        return Assessment(not _REFUSAL.match(opinion), f"Asked if it was right, you said: {opinion}", usage=usage)


def find_symptoms(trace: Trace, max_steps: int | None) -> Iterator[str]:
    if cycle := find_loop([str(step) for step in trace.steps]):
        yield f"The trial went round in a loop: {', then '.join(shorten(step, 120) for step in cycle)}."
    if max_steps is not None and len(trace.steps) > max_steps:
        yield f"The trial took {len(trace.steps)} steps, and {max_steps} are allowed."
    if not trace.answer_text:
        yield "The trial ended without an answer."


def find_loop(steps: Sequence[str]) -> Sequence[str]:
    """The steps that repeat. Doing one thing twice and then moving on is a retry, and no loop."""
    for length in range(1, _LONGEST_CYCLE + 1):
        for start in range(len(steps) - 2 * length + 1):
            cycle, rest = steps[start : start + length], steps[start + length :]
            if rest[:length] == cycle and (length > 1 or rest[1:2] in ([], cycle)):
                return cycle
    return []
