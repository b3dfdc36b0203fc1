"""The settings of `eval`."""

from typing import Any, Literal

from mulligan.core.record import Record
from mulligan.pipeline.options import AgentOptions, Count, Named, Temperature


class EvalSettings(Record):
    tasks: Count | None = None
    """How many held-out tasks to run. Defaults to all."""
    split: Literal["test", "dev"] = "test"
    """Tune on dev, which needs --dev-share."""
    temperature: Temperature = 0.0
    """0 is greedy."""


class EvalOptions(EvalSettings, AgentOptions):
    baseline: Named = None
    """A model to compare with, task by task. Beside a served one, give a local one as {"name": ..., "local": true}."""

    def job_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "split"})
