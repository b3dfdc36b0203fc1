"""The state that lets a killed run go on, in one safetensors file.

Only the main rank opens it, and its tensors are whole, so any number of ranks can take it up.
"""

import os
import time
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mulligan.core.errors import MulliganError
from mulligan.training import ranks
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
        if not (saved := ranks.from_main(self._contents)):
            return None
        report, keys = saved
        self._optimizer.load_state((key, ranks.from_main(partial(self._read, key))) for key in keys)
        return report

    def is_due(self) -> bool:
        return ranks.from_main(lambda: time.monotonic() >= self._due_at)

    def save(self, report: str) -> None:
        """Replace the saved state atomically."""
        started = time.monotonic()
        tensors = {key: tensor.cpu() for key, tensor in self._optimizer.state() if ranks.index() == 0}
        ranks.from_main(partial(self._write, tensors, report))
        finished = time.monotonic()
        self._due_at = finished + max(MIN_SECONDS_BETWEEN_SAVES, (finished - started) / MAX_SHARE_SPENT_SAVING)

    def _contents(self) -> tuple[str, list[str]] | None:
        if not self._path.exists():
            return None
        try:
            with safe_open(self._path, framework="pt") as file:
                metadata, keys = file.metadata() or {}, file.keys()
        except SafetensorError as error:
            raise MulliganError(f"{self._path} is damaged. Delete it to train from the start.") from error
        if metadata.get("job") != self._job:
            raise MulliganError(f"{self._path} is from another model, data or settings. Delete it to start again.")
        return metadata["report"], keys

    def _read(self, key: str) -> Tensor:
        """A copy, since a view would send the whole file along to the other ranks."""
        with safe_open(self._path, framework="pt") as file:
            tensor: Tensor = file.get_tensor(key)
            return tensor.clone()

    def _write(self, tensors: dict[str, Tensor], report: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".partial")
        save_file(tensors, draft, metadata={"job": self._job, "report": report})
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(self._path)
