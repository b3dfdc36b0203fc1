"""`mulligan.toml`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mulligan.core.files import parse, read_toml
from mulligan.core.record import Record
from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.eval_options import EvalSettings, PatchSettings
from mulligan.pipeline.options import (
    AgentOptions,
    CollectSettings,
    Count,
    DiagnoseSettings,
    Named,
    RepairOptions,
    RepairSettings,
)
from mulligan.pipeline.serving import ServeSettings
from mulligan.pipeline.train_options import FitSettings

_PATCH_DEV_SHARE = 0.25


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
    serve: ServeSettings | None = None
    """How each checkpoint reaches a served actor."""
    on_policy: OnPolicyTraining | None = None
    """Runs after the last round."""
    prompt_patch: PatchSettings | None = None
    """Ends in lines for the system prompt, in place of training."""
    eval: EvalSettings = EvalSettings()
    redact: bool | str | None = None
    """Redacts the export: true for the built-in rules, or a file.py:function that finds more."""

    @property
    def trains(self) -> bool:
        return bool(self.warm_start or self.train or self.on_policy)

    @model_validator(mode="before")
    @classmethod
    def _suit_a_patch(cls, given: Any) -> Any:
        """A patch is chosen on dev tasks, and needs no repairs."""
        wants_patch = isinstance(given, dict) and given.get("prompt_patch") is not None
        return {"dev_share": _PATCH_DEV_SHARE, "repair": []} | given if wants_patch else given

    @model_validator(mode="after")
    def _can_compare(self) -> Self:
        if self.prompt_patch and self.trains:
            raise ValueError("a prompt patch is for a model that stays as it is; remove it, or the tables that train")
        if self.prompt_patch and (self.eval.split == "dev" or not self.dev_share):
            raise ValueError(
                'a prompt patch is chosen on dev and measured on test; set dev_share above 0, and split = "test"'
            )
        if self.eval.max_drop and not (self.train or self.on_policy or self.prompt_patch):
            raise ValueError("max_drop needs something to compare with; add [train] or [prompt_patch], or remove it")
        return self

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.base_url and self.on_policy:
            raise ValueError("on-policy training samples in the embedded engine; remove [on_policy], or base_url")
        if self.base_url and self.trains and not self.serve:
            raise ValueError(
                "a served model must be sent its new weights; add [serve], or remove base_url or the tables that train"
            )
        if self.serve and not self.base_url:
            raise ValueError("[serve] needs the servers; add base_url, or remove it")
        is_full = any(table and not table.lora_rank for table in (self.warm_start, self.train))
        if self.serve and self.serve.via == "vllm" and is_full:
            raise ValueError('vLLM is sent adapters; set lora_rank in each table that trains, or use via = "command"')
        if self.rounds > 1 and not self.train:
            raise ValueError("each round starts from the last one's checkpoint; add [train], or set rounds = 1")
        return self

    def repairs(self, actor: Named) -> list[RepairOptions]:
        """The top level's extra fields and price are the actor's, so another repairer does not get them."""
        return [
            self.for_stage(
                RepairOptions, **dict(table) | ({"extra": None, "price": None} if table.model else {"model": actor})
            )
            for table in self.repair
        ]


def load_config(file: Path, **overrides: Any) -> Config:
    config = read_toml(file, Config)
    return config_in(file.parent, {name: getattr(config, name) for name in config.model_fields_set} | overrides)


def config_in(folder: Path, settings: dict[str, Any]) -> Config:
    """With its paths relative to the folder of its file."""
    config = parse(Config, settings)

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

    def with_paths(table: Record | None, **more: Any) -> Record | None:
        return table and table.model_copy(update={k: folder / v for k, v in table if isinstance(v, Path)} | more)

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

    def serving(table: ServeSettings) -> Record | None:
        weights = folder / (table.weights or config.model)
        return with_paths(table, weights=str(weights.resolve()) if weights.is_dir() else table.weights)

    patch = config.prompt_patch
    return config.model_copy(
        update={
            "run": folder / config.run,
            "env": located(config.env),
            **{key: located(name) for key, name in config if key in ("agent", "redact") and isinstance(name, str)},
            "eval": with_paths(config.eval),
            "prompt_patch": patch and with_paths(patch, miner_model=placed(patch.miner_model)),
            "repair": [repair(table) for table in config.repair],
            "warm_start": with_paths(config.warm_start),
            "train": with_paths(config.train),
            "serve": config.serve and serving(config.serve),
            "on_policy": with_paths(config.on_policy),
            "model": placed(config.model),
            "user_model": placed(config.user_model),
            "diagnose": config.diagnose.model_copy(update={"critic_model": placed(config.diagnose.critic_model)}),
        }
    )
