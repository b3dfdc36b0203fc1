"""`mulligan.toml`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mulligan.core.files import parse, read_toml
from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.eval_options import EvalSettings
from mulligan.pipeline.options import (
    AgentOptions,
    CollectSettings,
    Count,
    DiagnoseSettings,
    Named,
    RepairOptions,
    RepairSettings,
)
from mulligan.pipeline.train_options import FitSettings


class WarmStart(TrainSettings):
    tasks: Count
    """How many train tasks to demonstrate."""


class OnPolicyTraining(FitSettings):
    objective: Literal["grpo"] = "grpo"


class RoundTraining(FitSettings):
    objective: Literal["sft", "dpo"] = "sft"
    rehearse: int = Field(default=0, ge=0)
    """How many examples of earlier rounds, demonstrations included, to train on again."""


class RoundRepair(RepairSettings):
    model: Named = None
    """The repairer, if it is not the actor."""


class Config(AgentOptions):
    run: Path
    env: str
    model: str
    rounds: Count = 1
    warm_start: WarmStart | None = None
    collect: CollectSettings = CollectSettings()
    diagnose: DiagnoseSettings = DiagnoseSettings()
    repair: Annotated[
        list[RoundRepair], BeforeValidator(lambda tables: [tables] if isinstance(tables, dict) else tables)
    ] = Field(default=[RoundRepair()])
    """One table, or several to give each method its own budget."""
    train: RoundTraining | None = None
    on_policy: OnPolicyTraining | None = None
    """Runs after the last round."""
    eval: EvalSettings = EvalSettings()

    @property
    def trains(self) -> bool:
        return bool(self.warm_start or self.train or self.on_policy)

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.base_url and self.trains:
            raise ValueError("a served model cannot be trained here; remove base_url, or the tables that train")
        if self.rounds > 1 and not self.train:
            raise ValueError("each round starts from the last one's checkpoint; add [train], or set rounds = 1")
        return self

    def repairs(self, actor: str) -> list[RepairOptions]:
        """The top level's extra fields and price are the actor's, so another repairer does not get them."""
        return [
            self.for_stage(
                RepairOptions, **dict(table) | ({"extra": None, "price": None} if table.model else {"model": actor})
            )
            for table in self.repair
        ]


def load_config(file: Path, **overrides: Any) -> Config:
    """Paths in the file are relative to the file."""
    config, folder = read_toml(file, Config), file.parent
    config = parse(Config, {name: getattr(config, name) for name in config.model_fields_set} | overrides)

    def located(address: str) -> str:
        source, _, name = address.rpartition(":")
        if source == "code" and not name.isidentifier():
            return f"code:{folder / name}"
        return f"{folder / source}:{name}" if source.endswith(".py") else address

    def placed(model: Any) -> Any:
        """A model for the embedded engine can be a folder beside the file."""
        table = model if isinstance(model, dict) else {"name": model}
        is_local = table.get("local") or not (table.get("base_url") or config.base_url)
        if is_local and isinstance(name := table.get("name"), str) and (folder / name).is_dir():
            return table | {"name": str(folder / name)} if table is model else str(folder / name)
        return model

    def training(table: TrainSettings | None) -> TrainSettings | None:
        return table and table.model_copy(update={key: folder / path for key, path in table if isinstance(path, Path)})

    def repair(table: RoundRepair) -> RoundRepair:
        lessons = table.reflexion.lessons and folder / table.reflexion.lessons
        return table.model_copy(
            update={
                "model": placed(table.model),
                "skills": table.skills and folder / table.skills,
                "method": [located(method) for method in table.method],
                "reflexion": table.reflexion.model_copy(update={"lessons": lessons}),
            }
        )

    return config.model_copy(
        update={
            "run": folder / config.run,
            "env": located(config.env),
            "repair": [repair(table) for table in config.repair],
            "warm_start": training(config.warm_start),
            "train": training(config.train),
            "on_policy": training(config.on_policy),
            "model": placed(config.model),
            "user_model": placed(config.user_model),
            "diagnose": config.diagnose.model_copy(update={"critic_model": placed(config.diagnose.critic_model)}),
        }
    )
