"""Erroneous histories in a file of JSON Lines, so that other runs start from the same ones."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from mulligan.core.episode import History
from mulligan.core.errors import MulliganError
from mulligan.core.files import parse, read_text, write_whole
from mulligan.core.record import Record


class _Row(Record):
    format: Literal["mulligan-history-1"]
    environment: str
    task: str
    """A fingerprint."""
    history: History | None = None


def read_histories(file: Path | None, environment: str) -> dict[str, History | None]:
    """By task fingerprint. A file that does not exist yet has none."""
    histories = {}
    for number, line in enumerate(read_text(file).split("\n") if file and file.exists() else (), 1):
        if line.strip():
            try:
                row = parse(_Row, json.loads(line))
            except (ValueError, MulliganError) as error:
                raise MulliganError(
                    f"{file}, line {number}, is no erroneous history ({error}); name a new file, or one of eval's"
                ) from None
            if row.environment != environment:
                raise MulliganError(
                    f"{file} holds histories of {row.environment}, not {environment}; name another file"
                )
            histories[row.task] = row.history
    return histories


def write_histories(file: Path, environment: str, histories: Mapping[str, History | None]) -> None:
    with write_whole(file) as stream:
        for task in sorted(histories):
            row = _Row(format="mulligan-history-1", environment=environment, task=task, history=histories[task])
            stream.write(f"{row.to_json()}\n")
