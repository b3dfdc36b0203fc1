"""Lessons: reflections that led to a verified answer, kept for other tasks."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, Field

from mulligan.core.record import Record, digest
from mulligan.core.skills import Lift, Skill
from mulligan.core.tasks import Task
from mulligan.methods.reflexion.trial import Trace
from mulligan.methods.reflexion.words import keywords, one_line, shorten, words

Line = Annotated[str, AfterValidator(one_line)]
_VALUE = re.compile(r"\w*\d\w*(?:[.-]\w*\d\w*)*")
_NEGATIONS = {"no", "not", "never", "t", "without"}
_SAME_WORDING = 0.8
_MASK = "(value)"


class Lesson(Record):
    text: Annotated[Line, Field(min_length=1)]
    about: Line = ""
    """The prompt of the task that first taught it, to find it by."""
    tasks: tuple[str, ...] = ()
    """The fingerprints of the tasks that taught it."""
    job: str = ""
    """The job that first stored it."""
    lift: Lift | None = None
    """Retries with this lesson alone beside plain retries, on failures of other tasks."""

    @classmethod
    def learned(cls, reflection: str, task: Task, success: Trace, job: str = "") -> "Lesson":
        text = _without_answer(reflection, success)
        return cls(text=text, about=shorten(task.prompt, 300), tasks=(task.fingerprint,), job=job)

    @property
    def id(self) -> str:
        return digest(self.text)[:8]

    @property
    def helps(self) -> bool:
        return self.lift is not None and self.lift.with_skill > self.lift.without_skill

    def as_skill(self) -> Skill:
        return Skill(name=f"lesson-{self.id}", text=self.text, lift=self.lift)

    def says_the_same_as(self, other: "Lesson") -> bool:
        """Pairs of words are compared, since "A before B" and "B before A" have the same single ones."""
        mine, theirs = words(self.text), words(other.text)
        if _NEGATIONS.intersection(mine) != _NEGATIONS.intersection(theirs):
            return False
        first, second = set(pairwise(["", *mine, ""])), set(pairwise(["", *theirs, ""]))
        return len(first & second) >= _SAME_WORDING * len(first | second)


def most_relevant(lessons: Sequence[Lesson], query: str, count: int) -> list[Lesson]:
    """By the keywords shared with `query`, rare ones counting most. A lesson that shares none is left out."""
    wanted = keywords(query)
    vocabularies = [keywords(f"{lesson.text} {lesson.about}") for lesson in lessons]
    frequency = Counter(word for vocabulary in vocabularies for word in vocabulary)

    def relevance(vocabulary: set[str]) -> float:
        shared = math.fsum(math.log(1 + len(lessons) / frequency[word]) for word in vocabulary & wanted)
        return shared and shared / math.sqrt(len(vocabulary))

    ranked = sorted(zip(map(relevance, vocabularies), lessons, strict=True), key=lambda pair: (-pair[0], pair[1].text))
    return [lesson for score, lesson in ranked[:count] if score]


def _without_answer(reflection: str, success: Trace) -> str:
    """Mask the numbers and ids of the trial that passed, and its answer if that is quoted whole."""
    values = set(_VALUE.findall(" ".join([*map(str, success.steps), success.answer_text])))
    text = _VALUE.sub(lambda found: _MASK if found[0] in values else found[0], reflection)
    answer = one_line(success.answer_text).rstrip(".")
    return re.sub(rf"(?<!\w){re.escape(answer)}(?!\w)", _MASK, text) if len(answer) > 3 else text
