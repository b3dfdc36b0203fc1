"""What a checkpoint and its ancestors were trained on. The record travels inside the checkpoint's folder."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mulligan.core.errors import MulliganError
from mulligan.core.record import Record

FILE_NAME = "mulligan.json"
ADAPTER_FOLDER = "adapter"
"""In a LoRA checkpoint: what was merged into the model that it started from."""


class Lineage(Record):
    format: int
    id: str
    """The training job."""
    base: str
    """The model that it started from."""
    tasks: list[str]
    """Fingerprints of every task that it or an ancestor trained on."""
    training: dict[str, Any]


def read_lineage(model: str | Path) -> Lineage | None:
    file = Path(model) / FILE_NAME
    try:
        return Lineage.model_validate_json(file.read_bytes()) if file.is_file() else None
    except ValidationError as error:
        raise MulliganError(f"{file} is damaged or from a newer Mulligan; restore it, or upgrade") from error


def local_identity(model: str) -> str:
    """Changes when the weights do, so that a folder trained anew is not mistaken for the old one."""
    if lineage := read_lineage(model):
        return f"checkpoint {lineage.id}"
    stamps = [weights.stat().st_mtime_ns for weights in Path(model).glob("*.safetensors")]
    return f"{Path(model).resolve()}@{max(stamps)}" if stamps else model
