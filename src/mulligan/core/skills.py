"""Why an episode failed, and advice for such failures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import Field

from mulligan.core.files import read_toml, write_whole
from mulligan.core.record import Record, digest

Cause = Literal[
    "malformed_output",
    "wrong_arguments",
    "environment_fault",
    "answer_inconsistency",
    "evaluator_error",
    "wrong_plan",
    "loop",
    "user_error",  # a simulated user strayed from its scenario
]
BLAMELESS: tuple[Cause, ...] = ("evaluator_error", "user_error")
"""Causes that leave the agent nothing to do better."""
Style = Literal["direct", "partial", "ambiguous", "wrong"]


class Diagnosis(Record):
    message_index: int
    """The first wrong turn."""
    cause: Cause
    status: Literal["hypothesis", "verified"] = "hypothesis"
    evidence: str
    source: Literal["rules", "reference", "critic", "label"] = "rules"
    pattern: str = ""
    """What failures of this sort have in common, with no task's values."""
    replay: str = ""
    """What sampling from before and after the turn showed."""


class Lift(Record):
    """Passes from the same nodes, with one try of each kind for each failure."""

    failures: int
    with_skill: int
    without_skill: int


class Skill(Record):
    """Advice for a kind of failure. It matches a failure that meets every condition it sets."""

    text: str = Field(min_length=1)
    name: str = ""
    when: str = ""
    """Text to find in the failure's tool errors."""
    cause: Cause | None = None
    tool: str = ""
    """The tool called in the first wrong turn or, if that calls none, last before it."""
    corrections: dict[Style, str] = Field(default_factory=dict)
    """How a user would put it, for `ur`."""
    mined_from: int = 0
    """How many contrasts gave this skill."""
    lift: Lift | None = None

    @property
    def label(self) -> str:
        return self.name or f"skill-{digest(self.text)[:6]}"


class _SkillsFile(Record):
    skill: list[Skill] = Field(min_length=1)


def load_skills(file: Path) -> list[Skill]:
    return read_toml(file, _SkillsFile).skill


def write_skills(file: Path, skills: Sequence[Skill]) -> None:
    with write_whole(file) as stream:
        for skill in skills:  # one by one, since a list of short tables would be written inline
            fields = skill.model_dump(exclude_defaults=True)
            tables = {key: fields.pop(key) for key in ("corrections", "lift") if key in fields}
            stream.write(f"[[skill]]\n{tomli_w.dumps(fields)}")
            stream.writelines(f"{key}.{tomli_w.dumps({k: v})}" for key in tables for k, v in tables[key].items())
            stream.write("\n")
