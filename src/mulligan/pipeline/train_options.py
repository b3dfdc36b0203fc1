"""The settings of `train`."""

from pathlib import Path
from typing import Literal

from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.options import Named, SelectionOptions


class FitSettings(TrainSettings, SelectionOptions):
    objective: Literal["sft", "dpo"] = "sft"
    """Train on examples, or on preference pairs."""
    balance: bool = False
    """Weight the examples so that the task families have the mix that was collected."""


class TrainOptions(FitSettings):
    model: Named = None
    """A Hugging Face name or folder. Defaults to the run's model."""
    out: Path | None = None
    """A new folder for the checkpoint. Defaults to one inside the run."""
