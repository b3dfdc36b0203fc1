"""`mulligan.toml`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from mulligan.core.files import read_toml
from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.options import (
    AgentOptions,
    CollectSettings,
    Count,
    DiagnoseSettings,
    EvalSettings,
    RepairSettings,
)
from mulligan.pipeline.train_options import FitSettings


class WarmStart(TrainSettings):
    tasks: Count
    """How many train tasks to demonstrate."""


class RoundTraining(FitSettings):
    rehearse: int = Field(default=0, ge=0)
    """How many examples of earlier rounds, demonstrations included, to train on again."""


class Config(AgentOptions):
    run: Path
    env: str
    model: str
    rounds: Count = 1
    warm_start: WarmStart | None = None
    collect: CollectSettings = CollectSettings()
    diagnose: DiagnoseSettings = DiagnoseSettings()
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

    def located(address: str) -> str:
        source, _, name = address.rpartition(":")
        if source == "code" and not name.isidentifier():
            return f"code:{folder / name}"
        return f"{folder / source}:{name}" if source.endswith(".py") else address

    def training(table: TrainSettings | None) -> TrainSettings | None:
        return table and table.model_copy(update={"chat_data": table.chat_data and folder / table.chat_data})

    def repair(table: RepairSettings) -> RepairSettings:
        lessons = table.reflexion.lessons and folder / table.reflexion.lessons
        return table.model_copy(
            update={
                "skills": table.skills and folder / table.skills,
                "method": [located(method) for method in table.method],
                "reflexion": table.reflexion.model_copy(update={"lessons": lessons}),
            }
        )

    local_models = {
        role: str(folder / model)
        for role, model in (("model", config.model), ("user_model", config.user_model))
        if isinstance(model, str) and not config.base_url and (folder / model).is_dir()
    }
    return config.model_copy(
        update={
            "run": folder / config.run,
            "env": located(config.env),
            "repair": [repair(table) for table in config.repair],
            "warm_start": training(config.warm_start),
            "train": training(config.train),
            **local_models,
        }
    )
