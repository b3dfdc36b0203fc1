"""From files of prompts, lessons and skills to a change in the system prompt, and the tasks that it came from."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_text
from mulligan.core.skills import Cause, Skill, load_skills
from mulligan.core.tasks import Task, with_groups
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.words import one_line
from mulligan.models.prompting import Prompt
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.store import Store

HEADING = "Lessons from earlier mistakes:"
_CAUSES: dict[Cause | None, str] = {
    "malformed_output": "your call could not be read",
    "wrong_arguments": "you gave wrong arguments",
    "environment_fault": "a tool has failed",
    "loop": "you have repeated a call",
}


@dataclass(frozen=True)
class Prompting:
    prompt: Prompt
    sources: Collection[str] = ()
    """The fingerprints of the tasks that it was learnt from."""


def read_prompting(run: Path, options: EvalOptions) -> Prompting | None:
    if not (options.system_prompt or options.patch or options.lessons or options.skills):
        return None
    lessons = open_lessons(options.lessons).read() if options.lessons else []
    if options.lessons and not lessons:
        raise MulliganError(f"{options.lessons} holds no lesson; make some with `mulligan reflect`")
    skills = load_skills(options.skills) if options.skills else []
    sources = {task for lesson in lessons for task in lesson.tasks}
    if skills and Store.exists(
        run
    ):  # a skill does not name its tasks, but may be mined from any that the run trained on
        with Store.open(run) as store:
            sources |= {candidate.task for candidate in store.candidates()}
    advice = as_patch([*map(skill_line, skills), *(lesson.text for lesson in lessons)])
    prompt = Prompt(
        replacement=_text_of(options.system_prompt) if options.system_prompt else None,
        patch="\n\n".join(filter(None, [_text_of(options.patch) if options.patch else "", advice])),
        sources_known=not (options.system_prompt or options.patch or skills) and all(each.tasks for each in lessons),
    )
    return Prompting(prompt, sources)


def open_lessons(file: str | Path) -> LessonFile:
    if not (source := LessonFile(file)).file.exists():
        raise MulliganError(f"there is no file {file}; name the one that you gave as --lessons")
    return source


def taught_by(sources: Collection[str], tasks: Collection[Task]) -> set[str]:
    """The fingerprints of the tasks that are among the sources, or in a group with one that is.

    `Reflexion` around an agent of the user's own knows a task by its prompt alone.
    """
    listed = [(task.fingerprint, task) for task in tasks]
    named = {own for own, task in listed if own in sources or Task(id="", prompt=task.prompt).fingerprint in sources}
    return with_groups(named, listed)


def as_patch(lines: Iterable[str]) -> str:
    listed = [f"- {line}" for line in dict.fromkeys(lines)]
    return "\n".join([HEADING, *listed]) if listed else ""


def skill_line(skill: Skill) -> str:
    """A skill is written to be shown when it applies, so in a prompt it needs its conditions. A mined one has them."""
    conditions = [
        _CAUSES.get(skill.cause),
        skill.when and f'a tool\'s error has said "{skill.when}"',
        skill.tool and f"your last call was {skill.tool}",
    ]
    condition = "" if skill.mined_from else " and ".join(filter(None, conditions))
    return one_line(f"If {condition}: {skill.text}" if condition else skill.text)


def _text_of(file: Path) -> str:
    if text := read_text(file).strip():
        return text
    raise MulliganError(f"{file} is empty; write the prompt in it")
