"""The settings of `bench build` and `bench score`."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from mulligan.pipeline.eval_options import ComparisonOptions
from mulligan.pipeline.options import Count, EnvOptions, Temperature


class BuildOptions(EnvOptions):
    train_items: int = Field(default=5000, ge=0)
    """Items from train tasks. They become examples of the run."""
    test_items: int = Field(default=1000, ge=0)
    """Items from held-out tasks."""
    split: Literal["test", "dev"] = "test"
    """The tasks that the held-out items come from. Tune on dev, which needs --dev-share."""
    dev_share: float = Field(default=0.0, ge=0, lt=1)
    """The share of the train tasks that is set aside for --split dev."""
    seed: int = 0
    """Decides the perturbations."""


class ScoreOptions(ComparisonOptions):
    items: Path | None = None
    """A file of items, or of Tool-Reflection-Bench's rows. Defaults to the one that the run has for --split."""
    samples: Count = 5
    """Answers to each item. Repair@3 needs 3, and Repair@5 needs 5."""
    temperature: Temperature = 0.7
    """0 is greedy, and needs --samples 1."""

    @model_validator(mode="after")
    def _samples_differ(self) -> Self:
        if self.temperature == 0 and self.samples > 1:
            raise ValueError("greedy samples are all the same; pass --samples 1, or a temperature above 0")
        return self
