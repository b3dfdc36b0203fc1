"""The settings of `eval`, and of the recipe that ends in a prompt patch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mulligan.core.record import Record
from mulligan.pipeline.options import AgentOptions, Count, Named, Names, Share, Temperature

# Spelt out here, since `--help` must not wait for the evaluation's imports.
_SUITES = ("clean", "faulted", "recovery", "held_out_faults", "midway", "doubt", "wrong_advice")
_HABITS = ("false_alarm", "second_guessing", "following_wrong_advice", "false_success", "repeated_write", "loop")


def _as_words(value: object) -> object:
    if isinstance(value, dict):
        return [f"{name}={bound}" for name, bound in value.items()]
    return str(value) if isinstance(value, int | float) else value


Thresholds = Annotated[Names, BeforeValidator(_as_words)]
"""`0.9`, `clean=0.9,recovery=0.5`, or a table."""


def _bounds(words: list[str], names: tuple[str, ...]) -> dict[str, float]:
    bounds = {}
    for word in words:
        name, _, figure = map(str.strip, word.rpartition("="))
        if name and name not in names:
            raise ValueError(f"the threshold {word} names nothing that is measured; choose from {', '.join(names)}")
        if not (figure.replace(".", "", 1).isdecimal() and float(figure) <= 1):
            raise ValueError(f"the threshold {word} is no share; give one from 0 to 1, as in 0.9 or {names[0]}=0.9")
        bounds[name] = float(figure)
    return bounds


class TaskSettings(Record):
    tasks: Count | None = None
    """How many held-out tasks to run. Defaults to all."""
    split: Literal["test", "dev"] = "test"
    """Tune on dev, which needs --dev-share."""
    temperature: Temperature = 0.0
    """0 is greedy."""


class EvalSettings(TaskSettings):
    suites: Names = Field(default=list(_SUITES[:4]), min_length=1)
    """With commas: clean, faulted, recovery, held_out_faults, the probes midway, doubt and wrong_advice, or all."""
    samples: Count = 1
    """Episodes for each task and suite, for pass@k and pass^k."""
    histories: Path | None = None
    """A file of erroneous histories to share between runs. Those that it lacks are made, and added to it."""
    min_rate: Thresholds = Field(default=[])
    """Exit with 1 if a suite's rate is lower: 0.9 for every suite, or clean=0.9,recovery=0.5."""
    max_drop: Thresholds = Field(default=[])
    """Exit with 1 if a suite's rate falls by more than this from the baseline's: 0.02, or clean=0."""
    max_habit: Thresholds = Field(default=[])
    """Exit with 1 if a bad habit's rate is higher: 0.05, or false_success=0,loop=0.1."""
    min_coverage: Share = 0.95
    """A threshold also fails if fewer of its planned episodes were scored."""

    @model_validator(mode="after")
    def _names_what_is_measured(self) -> Self:
        if unknown := [name for name in self.suites if name not in (*_SUITES, "all")]:
            raise ValueError(f"there is no suite {unknown[0]}; choose from {', '.join(_SUITES)}, or all")
        self.thresholds()
        return self

    def chosen_suites(self) -> tuple[str, ...]:
        """`doubt` brings its control."""
        chosen = {*self.suites, *(["midway"] if "doubt" in self.suites else [])}
        return tuple(name for name in _SUITES if name in chosen or "all" in chosen)

    def thresholds(self) -> dict[str, dict[str, float]]:
        return {
            "min_rate": _bounds(self.min_rate, self.chosen_suites()),
            "max_drop": _bounds(self.max_drop, self.chosen_suites()),
            "max_habit": _bounds(self.max_habit, _HABITS),
        }


class ComparisonOptions(TaskSettings, AgentOptions):
    baseline: Named = None
    """A model to compare with, task by task. Beside a served one, give a local one as {"name": ..., "local": true}."""


class EvalOptions(EvalSettings, ComparisonOptions):
    system_prompt: Path | None = None
    """A text file to use in place of the system prompt. The baseline, by default the same model, keeps today's."""
    patch: Path | None = None
    """A text file to append to the system prompt, compared in the same way."""
    lessons: Path | None = None
    """A file of lessons to append to the system prompt. The tasks that taught them are left out."""
    skills: Path | None = None
    """A TOML file of skills to append to the system prompt."""

    def job_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "split"})


class PatchSettings(Record):
    skills: Path | None = None
    """A TOML file of skills to try, in place of the environment's. Mined ones are tried too."""
    lessons: Path | None = None
    """A file of lessons to try."""
    miner_model: Named = None
    """A model that writes skills too, beside the rules."""
    candidates: Count = 12
    """The most lines to measure."""
    lift: Count = 16
    """The most failures to measure each line on. Each takes two episodes."""
    dev_tasks: Count | None = None
    """How many dev tasks to choose the lines on. Defaults to all."""
    max_lines: Count = 5
