"""What a training format has to say: its rows, the files beside them, and how to load them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from mulligan.data.exports.chat import Chat
from mulligan.data.exports.tokens import Tokens

Json = dict[str, Any]


@dataclass(frozen=True)
class Target:
    out: Path
    model: str | None = None
    tokens: Tokens | None = None

    def beside(self, suffix: str) -> str:
        """Keeps the export's own suffix, so that train.jsonl and train.parquet share nothing."""
        return f"{self.out.name}.{suffix}"

    def model_as(self, key: str) -> Json:
        return {key: self.model} if self.model else {}

    @property
    def template_file(self) -> dict[str, str]:
        return {self.beside("jinja"): self.tokens.template} if self.tokens else {}


class Format(ABC):
    name: ClassVar[str]
    tokenizer: ClassVar[Literal["unused", "optional", "required"]] = "unused"
    suffixes: ClassVar[tuple[str, ...]] = ()
    """What the file's name must end in, where the trainer goes by that."""
    read_by_arrow: ClassVar[bool] = True
    """The loader guesses each column's type from the first rows."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    def rows(self, chat: Chat) -> list[Json]:
        """All the rows of one example. Raises `Refusal` if they would not be safe."""

    @abstractmethod
    def command(self) -> list[str]:
        """Trains on the export, from its folder. Empty if there is no such command."""

    @abstractmethod
    def notes(self) -> str:
        """For the data card: what a row holds, and what keeps its mask in effect."""

    def side_files(self) -> dict[str, str]:
        """Text by name, relative to the export's folder. The names are known before any row is."""
        return {}

    def write(self, rows: Iterable[Json], file: Path) -> None:
        write_lines(rows, file)


def write_lines(rows: Iterable[Json], file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in rows)


def unmerged(rows: Iterable[Json], *columns: str) -> Iterable[Json]:
    """Rows whose messages `datasets` loads as they are.

    Where the first messages of a column all have the same keys, it forces their shape on the rest, and fills a call's
    missing arguments with nulls. One key that only the first message has makes it keep each message as JSON.
    """
    for number, row in enumerate(rows):
        if number == 0:
            row = row | {name: [row[name][0] | {"first_in_file": True}, *row[name][1:]] for name in columns}
        yield row
