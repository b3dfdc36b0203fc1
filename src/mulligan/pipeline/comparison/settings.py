"""The `[compare]` table of a config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from mulligan.core.files import read_toml
from mulligan.core.record import Record
from mulligan.methods.resft import CONTROLS as UNGUIDED
from mulligan.pipeline.comparison.results import CONTROLS, PROMPT, RETRIES, START, SUCCESSES
from mulligan.pipeline.config import Config, RoundRepair, RoundTraining, config_in
from mulligan.pipeline.options import Count

_DEFAULT_ARMS = ("resft", "forward", "agent-r", "perturb", "reflexion")
_SETS = {"resft": ["sr", "kr", "ur"], RETRIES: list(UNGUIDED.values())}
_TAKES = {SUCCESSES: {"seeds"}, PROMPT: {"skills"}}
_ATTEMPTS = 8
"""More than `repair` makes, so that it is the cap that ends an arm's tries."""


class ArmTable(RoundRepair):
    seeds: Count = 1
    """How many times to repair and train, each with another seed."""


class LevelOff(Record):
    patience: Count = 2
    """Stop after this many stints in a row that do not beat the best."""
    max_stints: Count = 8
    tasks: Count | None = None
    """How many dev tasks to measure each stint on. Defaults to all."""


class CompareSettings(Record):
    sampled_tokens: Count | None = None
    """What an arm may sample for its examples, in all roles. Defaults to twice what the collection sampled."""
    trained_tokens: Count | None = None
    """Tokens that get loss, over all of an arm's passes. The default is the same."""
    keep_checkpoints: bool = True
    """False deletes each arm's weights once it is evaluated."""
    level_off: LevelOff | None = None
    """Repeat the warm start until success on dev tasks stops rising."""
    arms: dict[Annotated[str, Field(pattern=r"^[\w+-]+$")], ArmTable] = Field(
        default_factory=lambda: {name: ArmTable() for name in _DEFAULT_ARMS}
    )

    @model_validator(mode="after")
    def _controls_stay_controls(self) -> Self:
        if START in self.arms:
            raise ValueError(f"{START} is the starting model's row; give the arm another name")
        for name, takes in _TAKES.items():
            if name in self.arms and (unused := self.arms[name].model_fields_set - takes):
                raise ValueError(f"the control {name} has no use for {min(unused)}; remove it")
        retries = self.arms.get(RETRIES, ArmTable())
        if "method" in retries.model_fields_set and not set(retries.method) <= set(_SETS[RETRIES]):
            raise ValueError(f"the control {RETRIES} is unguided; choose among {', '.join(_SETS[RETRIES])}")
        return self


class ComparisonFile(Config):
    train: RoundTraining | None = RoundTraining()
    compare: CompareSettings = CompareSettings()

    @model_validator(mode="before")
    @classmethod
    def _is_local(cls, given: Any) -> Any:
        if given.get("base_url"):
            raise ValueError("a comparison runs its checkpoints in the embedded engine; remove base_url")
        return given

    @model_validator(mode="after")
    def _can_be_fair(self) -> Self:
        train, tables = self.train or RoundTraining(), [*self.repair, *self.compare.arms.values()]
        refusals = {
            "starts every arm from one collection; remove rounds": self.rounds > 1,
            "has no use for [on_policy]; remove it": self.on_policy,
            "has no dry run; remove dry_run, and bound it with the caps": self.dry_run,
            "trains every arm by SFT; remove objective from [train]": train.objective != "sft",
            "chooses each arm's examples itself; remove method from [train]": train.method,
            "counts only the arms' own tokens; remove chat_data from [train]": train.chat_data,
            "takes one [repair] table, for all arms; give the others as [compare.arms.NAME]": len(self.repair) > 1,
            "caps tokens and not tries; replace budget with sampled_tokens": any(each.budget for each in tables),
            "keeps its arms apart, which a file of lessons would not; remove it": any(
                each.reflexion.lessons for each in tables
            ),
            "is no gate; remove the thresholds from [eval]": any(self.eval.thresholds().values()),
            "needs a [warm_start] to level off; add one": self.compare.level_off and not self.warm_start,
        }
        if refusal := next((text for text, applies in refusals.items() if applies), None):
            raise ValueError(f"a comparison {refusal}")
        return self


@dataclass(frozen=True)
class Arm:
    name: str
    seeds: int


@dataclass(frozen=True)
class Design:
    config: Config
    """It has a repair table for each arm, in order."""
    settings: CompareSettings
    arms: list[Arm]
    """The controls come first."""


def load_design(file: Path) -> Design:
    given = read_toml(file, ComparisonFile)
    tables = dict.fromkeys(CONTROLS, ArmTable()) | given.compare.arms
    shared = {"attempts": _ATTEMPTS} | (_set_in(given.repair[0]) if given.repair else {})
    repairs = [
        RoundRepair(**shared | {"method": _methods_named(name)} | _set_in(table, but="seeds"))
        for name, table in tables.items()
    ]
    settings = _set_in(given, but="compare") | {"repair": repairs, "train": given.train}
    config = config_in(file.parent, settings)
    return Design(config, given.compare, [Arm(name, table.seeds) for name, table in tables.items()])


def _methods_named(arm: str) -> list[str]:
    """A control that repairs nothing still has a table, for its skills."""
    return _SETS[RETRIES] if arm in CONTROLS else _SETS.get(arm, [arm])


def _set_in(table: Record, but: str = "") -> dict[str, Any]:
    return {name: getattr(table, name) for name in table.model_fields_set - {but}}
