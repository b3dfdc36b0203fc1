"""Matching skills to a failure."""

from collections.abc import Sequence

from mulligan.core.skills import Cause, Diagnosis, Skill
from mulligan.core.tree import Path, executed_calls

_GENERAL: dict[Cause | None, str] = {
    "malformed_output": "Call only the tools listed, in exactly the format given, and keep each turn short.",
    "wrong_arguments": "Copy every argument exactly from the request or from an earlier result. Undo any wrong write.",
    "environment_fault": (
        "When a tool fails, read the error. Retry a passing failure, check the state after a timeout before you write "
        "again, and look for another route if it stays down. If none is left, say so plainly."
    ),
    "answer_inconsistency": "State only what the tool results show, and copy their values exactly.",
    "loop": "Never repeat a call that already worked. Undo any double write, then take the next step.",
    None: "Work out everything that the request needs, use the tools for each part, and check before you answer.",
}


def match_skills(skills: Sequence[Skill], path: Path, diagnosis: Diagnosis | None) -> list[Skill]:
    """The most specific of the skills that fit, or else general advice for the cause."""
    cause = diagnosis and diagnosis.cause
    wrong_turn = diagnosis.message_index if diagnosis else len(path)
    errors = [event.message.content.casefold() for event in path if event.error]
    so_far = [call for call in executed_calls(path) if call.message_index <= wrong_turn]
    latest_tools = {call.name for call in so_far if call.message_index == so_far[-1].message_index}
    latest_error = next((call.result.casefold() for call in reversed(so_far) if call.error), "")

    def fits(skill: Skill) -> bool:
        found = not skill.when or any(skill.when.casefold() in error for error in errors)
        return found and skill.cause in (None, cause) and (not skill.tool or skill.tool in latest_tools)

    def specificity(skill: Skill) -> tuple[bool, int]:
        names_latest_error = bool(skill.when) and skill.when.casefold() in latest_error
        return names_latest_error, sum(map(bool, (skill.when, skill.cause, skill.tool)))

    fitting = [skill for skill in skills if fits(skill)]
    if not fitting:
        general = cause if cause in _GENERAL else None
        return [Skill(name=f"general-{general or 'advice'}", text=_GENERAL[general])]
    best = max(map(specificity, fitting))
    return [skill for skill in fitting if specificity(skill) == best]
