"""Why an episode failed, and advice for such failures."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from mulligan.core.files import read_toml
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

    @property
    def label(self) -> str:
        return self.name or f"skill-{digest(self.text)[:6]}"


class _SkillsFile(Record):
    skill: list[Skill] = Field(min_length=1)


def load_skills(file: Path) -> list[Skill]:
    return read_toml(file, _SkillsFile).skill
