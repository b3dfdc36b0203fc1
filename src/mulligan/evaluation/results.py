"""The result of an evaluation, and how a run keeps it."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from mulligan.core.errors import DamagedError
from mulligan.core.files import read_text, write_whole
from mulligan.core.record import Record
from mulligan.evaluation.habits import Habit, HabitScore
from mulligan.evaluation.rates import Change
from mulligan.evaluation.scores import Flip, SuiteChange, SuiteScore
from mulligan.evaluation.sheets import Suite
from mulligan.models.prompting import Prompt

Lineage = Literal["checked", "none recorded", "unknown"]
"""Whether the tasks are known to be held out. A served model's lineage is unknown."""
_FILES = "eval-[0-9][0-9][0-9][0-9]-*.json"


class Scores(Record):
    model: str
    job: str
    """The job that holds the episodes."""
    lineage: Lineage
    prompt: Prompt | None
    """How the system prompt was changed."""
    suites: dict[Suite, SuiteScore]
    habits: dict[Habit, HabitScore]


class Check(Record):
    """One threshold, held against one figure."""

    name: str
    measure: Literal["rate", "change", "coverage"]
    value: float | None
    bound: float
    passed: bool


class Coverage(Record):
    """What an evaluation ran on."""

    environment: str
    split: str
    tasks: int
    samples: int
    trained_on: int
    """Tasks of the split that are left out, because a model or its ancestor trained on them."""
    learnt_from: int
    """Tasks that are left out, because the lessons or skills in the prompt come from them."""


class Evaluation(Coverage):
    id: str
    """The same for the same agents, tasks, suites and samples."""
    run: Path
    model: Scores
    baseline: Scores | None
    change: dict[Suite, SuiteChange]
    overall: Change | None
    """Over the episodes of all the suites."""
    habit_change: dict[Habit, Change]
    newly_failing: list[Flip]
    newly_passing: list[Flip]
    checks: tuple[Check, ...] = ()

    @property
    def exit_code(self) -> int:
        return int(not all(check.passed for check in self.checks))


def keep_evaluation(evaluation: Evaluation) -> None:
    """Files are numbered in order. One that is resumed or repeated takes the place of its earlier result."""
    folder = evaluation.run
    number = 1 + max((int(kept.name.split("-")[1]) for kept in folder.glob(_FILES)), default=0)
    file = next(folder.glob(f"eval-*-{evaluation.id}.json"), folder / f"eval-{number:04}-{evaluation.id}.json")
    with write_whole(file) as stream:
        stream.write(evaluation.model_dump_json(indent=2) + "\n")


def kept_evaluations(run: Path) -> list[Evaluation]:
    """Oldest first."""
    kept = []
    for file in sorted(run.glob(_FILES)):
        try:
            kept.append(Evaluation.model_validate_json(read_text(file)))
        except ValidationError:
            raise DamagedError(f"{file} is no evaluation; delete it, and run the same eval again") from None
    return kept
