"""The settings of `reflect`, apart from the stage so that the command line starts quickly."""

from typing import Literal, Self

from pydantic import model_validator

from mulligan.core.reflexion_settings import ReflexionSettings
from mulligan.pipeline.options import AgentOptions, Count, Named, Share, Temperature


class ReflectOptions(ReflexionSettings, AgentOptions):
    split: Literal["test", "dev", "train"] = "test"
    """Only train tasks leave examples and lessons."""
    tasks: Count | None = None
    """How many tasks to run. Defaults to all."""
    trials: Count = 5
    """The most trials for a task, the first included. Plain retries get as many."""
    evaluator: Literal["external", "heuristic", "self"] = "external"
    """What starts a retry. External is the verifier or, where that is hidden, the environment's feedback."""
    faults: Share = 0.0
    """The share of tasks that meet a fault, in every trial."""
    temperature: Temperature = 1.0
    """0 is greedy, which makes plain retries repeat the first trial."""
    measure_lessons: bool = False
    """Also retry failures with one lesson at a time, and store each lesson's lift over a plain retry."""
    reflector_model: Named = None
    """The model that reflects and self-evaluates. Defaults to --model."""
    reflector_base_url: str | None = None
    """Where --reflector-model is served. Defaults to --base-url."""
    reflector_api_key_env: str | None = None
    """The environment variable that holds the key for --reflector-base-url."""

    @model_validator(mode="after")
    def _can_measure(self) -> Self:
        if self.measure_lessons and not (self.lessons and self.split == "train" and self.trials > 1):
            raise ValueError("measuring lessons needs --lessons FILE, --split train and at least 2 trials")
        return self
