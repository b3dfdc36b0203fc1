"""`mulligan.toml`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from mulligan.core.files import read_toml
from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.options import AgentOptions, CollectSettings, Count, EvalSettings, RepairSettings


class WarmStart(TrainSettings):
    tasks: Count
    """How many train tasks to demonstrate."""


class RoundTraining(TrainSettings):
    rehearse: int = Field(default=0, ge=0)
    """How many examples of earlier rounds, demonstrations included, to train on again."""


class Config(AgentOptions):
    run: Path
    env: str
    model: str
    rounds: Count = 1
    warm_start: WarmStart | None = None
    collect: CollectSettings = CollectSettings()
    repair: Annotated[
        list[RepairSettings], BeforeValidator(lambda tables: [tables] if isinstance(tables, dict) else tables)
    ] = Field(default=[RepairSettings()])
    """One table, or several to give each method its own budget."""
    train: RoundTraining | None = None
    eval: EvalSettings = EvalSettings()

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.base_url and (self.train or self.warm_start):
            raise ValueError("a served model cannot be trained here; remove base_url, or [train] and [warm_start]")
        if self.rounds > 1 and not self.train:
            raise ValueError("each round starts from the last one's checkpoint; add [train], or set rounds = 1")
        return self


def load_config(file: Path) -> Config:
    """Paths in the file are relative to the file."""
    config, folder = read_toml(file, Config), file.parent
    source, _, name = config.env.rpartition(":")
    local_models = {
        role: str(folder / model)
        for role, model in (("model", config.model), ("user_model", config.user_model))
        if isinstance(model, str) and not config.base_url and (folder / model).is_dir()
    }
    return config.model_copy(
        update={
            "run": folder / config.run,
            "env": f"{folder / source}:{name}" if source.endswith(".py") else config.env,
            "repair": [r.model_copy(update={"skills": r.skills and folder / r.skills}) for r in config.repair],
            **local_models,
        }
    )
