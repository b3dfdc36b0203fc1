"""The lines that a patch could hold, and those that are ruled out without a try."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from mulligan.core.record import Record, as_text
from mulligan.core.skills import BLAMELESS, Lift, Skill
from mulligan.core.tasks import Task
from mulligan.core.values import leaves, mentions, values_in
from mulligan.diagnosis.skills import match_skills
from mulligan.evaluation.rates import Change
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.pipeline.eval_options import PatchSettings
from mulligan.pipeline.prompts import skill_line, taught_by
from mulligan.rollout.branching import Runner
from mulligan.store import Store

_COMMON = 0.25
LONGEST_LINE = 400
Fate = Literal[
    "kept",
    "from_a_held_out_task",
    "holds_a_task_value",
    "too_long",
    "fits_no_failure",
    "not_measured",  # other lines fit more failures, or no try at it could be scored
    "no_lift",
    "no_gain_on_dev",
    "patch_full",
]


class Line(Record):
    text: str
    fate: Fate
    lift: Lift | None = None
    """On failures of train tasks."""
    dev: Change | None = None
    """From adding it to the lines that were kept before it. This chose it, so it overstates the gain."""


async def shortlist(
    store: Store,
    runner: Runner,
    dev_share: float,
    settings: PatchSettings,
    mined: Sequence[Skill],
    failures: Sequence[str],
) -> tuple[list[Skill], list[Line]]:
    """The skills to measure, and the lines that are ruled out without a try."""
    factory = runner.factory
    tasks, held_out = factory.tasks("train") + factory.tasks("test"), factory.held_out(dev_share)
    cases = [(e.path, store.findings.diagnosis(e.id)) for e in filter(None, map(store.episode, failures))]
    lessons = LessonFile(settings.lessons).read() if settings.lessons else []
    tainted = {lesson.text for lesson in lessons if taught_by(lesson.tasks, tasks) & held_out}
    general = [
        match_skills([], path, found)[0].model_copy(update={"cause": found and found.cause, "mined_from": 1})
        for path, found in cases
        if not (found and found.cause in BLAMELESS)
    ]
    given = factory.skills(settings.skills)
    proven = sorted(lessons, key=lambda lesson: not lesson.helps)
    skills: dict[str, Skill] = {}
    for skill in (*mined, *given, *(lesson.as_skill() for lesson in proven), *general):
        skills.setdefault(skill_line(skill), skill)

    async with runner.restored(tasks[0], (), ()) as session:
        root = session.path[0]
    values = _TaskValues(tasks, f"{root.message.content} {as_text([tool.to_openai() for tool in root.tools])}")
    fits = {line: sum(skill in match_skills([skill], *case) for case in cases) for line, skill in skills.items()}
    # A line without conditions fits every failure, so unless it has a record it goes after those written for some.
    aimed = {line for line, skill in skills.items() if skill.cause or skill.when or skill.tool or net_lift(skill) > 0}
    order = sorted(skills, key=lambda line: (line not in aimed, -fits[line]))
    chosen, dropped = list[Skill](), []
    for line in order:
        skill = skills[line]
        faults: dict[Fate, bool] = {
            "from_a_held_out_task": skill.text in tainted,
            "holds_a_task_value": values.found_in(f"{skill.text} {skill.when}"),
            "too_long": len(line) > LONGEST_LINE,
            "fits_no_failure": not fits[line],
            "not_measured": len(chosen) == settings.candidates,
        }
        if fate := next((fate for fate, applies in faults.items() if applies), None):
            dropped.append(Line(text=line, fate=fate))
        else:
            chosen.append(skill)
    return chosen, dropped


def net_lift(skill: Skill) -> int:
    return skill.lift.with_skill - skill.lift.without_skill if skill.lift else 0


class _TaskValues:
    """The ids, figures and names of any task, and the data of a few, unless every prompt shows them anyway."""

    def __init__(self, tasks: Sequence[Task], shared: str) -> None:
        self._shared = shared
        self._told = "\n".join(text for task in tasks for text in leaves([task.prompt, task.data, task.user or ""]))
        counts = Counter(value.casefold() for task in tasks for value in set(leaves(task.data)))
        self._rare = [value for value, count in counts.items() if len(value) > 2 and count <= _COMMON * len(tasks) + 1]

    def found_in(self, text: str) -> bool:
        named = [value for value in values_in(text) if mentions(self._told, value)]
        folded = text.casefold()
        held = [value for value in self._rare if value in folded and mentions(text, value)]
        return any(not mentions(self._shared, value) for value in named + held)
