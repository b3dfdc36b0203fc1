"""The `[serve]` table: how the weights of each round reach a served actor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from mulligan.core.record import Record, digest
from mulligan.models.fleet.releases import ByCommand, Release, SglangWeights, VllmAdapter
from mulligan.models.lineage import local_identity
from mulligan.pipeline.model_options import Positive


class ServeSettings(Record):
    via: Literal["vllm", "sglang", "command"]
    weights: str | None = None
    """The Hugging Face name or folder that training starts from. Defaults to `model`."""
    command: tuple[str, ...] = ()
    """A program and its arguments, which makes one server load new weights."""
    folder: Path = Path()
    """Where the command runs."""
    timeout: Positive = 1800
    """Seconds for a server to load them."""

    @model_validator(mode="after")
    def _has_a_use_for_the_command(self) -> Self:
        if bool(self.command) != (self.via == "command"):
            raise ValueError('via = "command" and command = ["program", "argument"] go together; give both or neither')
        return self

    def release(self, model: str, run: Path, checkpoints: Sequence[Path] = ()) -> Release:
        """The last of `checkpoints`, each of which was trained from the one before, or else the starting weights."""
        base = self.weights or model
        weights = str(checkpoints[-1].resolve()) if checkpoints else base
        if self.via == "sglang":
            return SglangWeights(weights, model, self.timeout)
        if self.via == "command":
            return ByCommand(weights, model, self.timeout, self.command, self.folder)
        if not checkpoints:
            return VllmAdapter(weights, model, self.timeout, base, None)
        from mulligan.models.adapters import stack_adapters  # needs the `local` extra

        adapter = run.resolve() / "adapters" / digest(local_identity(weights))[:12]
        stack_adapters(checkpoints, adapter)
        return VllmAdapter(weights, model, self.timeout, base, adapter)
