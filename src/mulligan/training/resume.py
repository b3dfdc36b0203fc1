"""The state that lets a killed run go on, in one safetensors file."""

import os
import time
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from mulligan.core.errors import MulliganError
from mulligan.training.optimizer import MasterOptimizer

MIN_SECONDS_BETWEEN_SAVES = 180.0
MAX_SHARE_SPENT_SAVING = 0.02


class ResumeFile:
    def __init__(self, folder: Path, job: str, optimizer: MasterOptimizer) -> None:
        """`job` is a hash of all that decides the result, so that no other run's state is taken up."""
        self._path = folder / "state.safetensors"
        self._job = job
        self._optimizer = optimizer
        self._due_at = time.monotonic() + MIN_SECONDS_BETWEEN_SAVES

    def restore(self) -> str | None:
        """Put the optimiser and its model in the saved state, if there is one, and give the report saved with it."""
        if not self._path.exists():
            return None
        try:
            with safe_open(self._path, framework="pt") as file:
                metadata: dict[str, str] = file.metadata() or {}
        except SafetensorError as error:
            raise MulliganError(f"{self._path} is damaged. Delete it to train from the start.") from error
        if metadata.get("job") != self._job:
            raise MulliganError(f"{self._path} is from another model, data or settings. Delete it to start again.")
        self._optimizer.load_state(load_file(self._path))
        return metadata["report"]

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, report: str) -> None:
        """Replace the saved state atomically."""
        started = time.monotonic()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(".partial")
        save_file(self._optimizer.state(), partial, metadata={"job": self._job, "report": report})
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(self._path)
        finished = time.monotonic()
        self._due_at = finished + max(MIN_SECONDS_BETWEEN_SAVES, (finished - started) / MAX_SHARE_SPENT_SAVING)
