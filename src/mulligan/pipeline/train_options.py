"""The settings of `train`."""

from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import model_validator

from mulligan.core.policy_settings import PolicySettings
from mulligan.core.record import Record
from mulligan.core.train_settings import TrainSettings
from mulligan.pipeline.data_options import SelectionOptions
from mulligan.pipeline.options import AgentOptions, Named

Part = TypeVar("Part", bound=Record)
_ON_POLICY = {*PolicySettings.model_fields, "skills"}
_OFF_POLICY = {*SelectionOptions.model_fields, "epochs", "balance", "beta", "chat_data", "eta"}


class FitSettings(PolicySettings, TrainSettings, SelectionOptions):
    objective: Literal["sft", "dpo", "grpo"] = "sft"
    """Train on examples, on preference pairs, or on rollouts that the model samples as it learns."""
    balance: bool = False
    """Weight the examples so that the task families have the mix that was collected."""
    skills: Path | None = None
    """A TOML file of skills to distil, in place of the environment's."""

    @model_validator(mode="after")
    def _suit_the_objective(self) -> Self:
        unused = self.model_fields_set & (_OFF_POLICY if self.objective == "grpo" else _ON_POLICY)
        if unused:
            name = "preset" if "preset" in unused else min(unused)
            raise ValueError(f"the objective {self.objective} has no use for {name}; leave it out, or change objective")
        return self

    def part(self, kind: type[Part]) -> Part:
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    def hyperparameters(self) -> dict[str, Any]:
        """For a tracker: plain values, and no path or address."""
        names = TrainSettings.model_fields.keys() | (PolicySettings.model_fields if self.objective == "grpo" else ())
        return self.model_dump(include={*names, "objective"} - {"chat_data", "report_to"})


# pydantic's mypy plugin can leave each base a stale copy of its own `model_construct`, and those two then clash.
class TrainOptions(FitSettings, AgentOptions):  # type: ignore[misc, unused-ignore]
    model: Named = None
    """A Hugging Face name or folder. Defaults to the run's model."""
    out: Path | None = None
    """A new folder for the checkpoint. Defaults to one inside the run."""

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.base_url:  # a served user names its own
            raise ValueError("a served model cannot be trained here; give its Hugging Face name or folder as model")
        if self.objective == "grpo" and self.top_p < 1:
            raise ValueError("on-policy training samples from the whole distribution; leave top_p at 1")
        return self
