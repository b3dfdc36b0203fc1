"""An environment's tasks, from a file."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse
from mulligan.core.record import derive_seed, storable
from mulligan.core.rows import column_key, is_csv, read_rows
from mulligan.core.tasks import Split, Task

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class TaskFile:
    """Set it as a class's `tasks`. `file` is CSV or JSON Lines, or maps each split to such a file.

    `prompt`, `id`, `family`, `group`, `user` and `split` name the columns that are called something else. The other
    columns go to `Task.data`, converted to any `types`. Where the file gives no split, a hash of the group decides.
    """

    def __init__(
        self,
        file: str | Path | Mapping[str, str | Path],
        *,
        prompt: str = "prompt",
        id: str | None = None,
        family: str | None = None,
        group: str | None = None,
        user: str | None = None,
        split: str | None = None,
        types: Mapping[str, Any] | None = None,
        test_share: float = 0.2,
        dev_share: float = 0.0,
    ) -> None:
        self._files: list[tuple[Split | None, str | Path]] = (
            [(_split(name, "TaskFile"), path) for name, path in file.items()]
            if isinstance(file, Mapping)
            else [(None, file)]
        )
        if min(test_share, dev_share) < 0 or test_share + dev_share > 1:
            raise MulliganError("TaskFile: test_share and dev_share are shares of 1, such as 0.2 and 0.1")
        self._test_share, self._dev_share = test_share, dev_share
        given = {"prompt": prompt, "id": id, "family": family, "group": group, "user": user, "split": split}
        self._prompt, self._named = prompt, [*filter(None, given.values()), *(types or ())]
        self._roles = {role: column_key(name or role) for role, name in given.items()}
        self._types = {column_key(name): TypeAdapter(kind) for name, kind in (types or {}).items()}
        # A column can be given another use. A type alone is one only for `user`, where it may be a user's name.
        taken = {column_key(name) for name in given.values() if name}
        if "user" in self._types and self._types["user"].core_schema["type"] != "list":
            taken.add("user")
        for role in [role for role, name in given.items() if not name and role in taken]:
            del self._roles[role]
        self._folder = Path.cwd()
        self._loaded: tuple[object, list[tuple[Split, Task]]] = (None, [])

    def __set_name__(self, owner: type, name: str) -> None:
        if source := getattr(sys.modules.get(owner.__module__), "__file__", None):
            self._folder = Path(source).resolve().parent

    def __call__(self, split: str) -> list[Task]:
        """An edited file is read again, since in a notebook the class outlives a command."""
        files = [(self._folder / file, own) for own, file in self._files]
        version = [file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns) for file, _ in files]
        if self._loaded[0] != version:
            self._loaded = version, [task for file, own in files for task in self._read(file, own)]
        return [task for own, task in self._loaded[1] if own == split]

    def _read(self, file: Path, split: Split | None) -> list[tuple[Split, Task]]:
        rows = list(read_rows(file, self._prompt))
        columns = {column_key(name): name for _, row in rows for name in row}
        if not rows:
            raise MulliganError(f"{file} holds no tasks; add a row for each")
        if missing := [name for name in self._named if column_key(name) not in columns]:
            raise MulliganError(
                f"{file} has no column {missing[0]!r}; tell TaskFile which of {', '.join(columns.values())}"
            )
        if is_csv(file):
            plain = {key for role, key in self._roles.items() if role != "user"} | self._types.keys()
            for key in columns.keys() - plain:
                _decode_json(file, rows, columns[key])
        tasks = []
        for line, row in rows:
            where, cells = f"{file}, line {line}", {column_key(name): cell for name, cell in row.items()}
            task = self._task(row, cells, where, f"{file.stem}-{line}")
            named = [split] if split else []
            if (column := self._roles.get("split", "")) in columns and (cells.get(column) or not split):
                named.append(_split(cells.get(column), where))
            tasks.append((max(named, key=get_args(Split).index) if named else self._hashed_split(task), task))
        return tasks

    def _task(self, row: dict[str, Any], cells: dict[str, Any], where: str, id: str) -> Task:
        fields = {role: cells.get(key) for role, key in self._roles.items() if role != "split"}
        fields = {role: _whole(cell) for role, cell in fields.items() if cell not in (None, "")}
        if "prompt" not in fields:
            raise MulliganError(f"{where}: {self._prompt} is empty; fill it in, or remove the row")
        data = {}
        for name, cell in row.items():
            key = column_key(name)
            if key in self._types and key == self._roles.get("user"):
                fields["user"] = _typed(cell, self._types[key], f"{where}: {name}") or None
            elif key in self._types and key != self._roles.get("split"):
                data[name] = _typed(cell, self._types[key], f"{where}: {name}")
            elif key == "data" and isinstance(cell, dict):
                data |= cell
            elif key not in self._roles.values():
                data[name] = cell
        if (text := json.dumps([fields, data], ensure_ascii=False)) != storable(text):
            raise MulliganError(f"{where}: a \\u escape is half of a character; remove it")
        return parse(Task, {"id": id, **fields, "data": data}, where=f"{where}: ")

    def _hashed_split(self, task: Task) -> Split:
        """It depends on no other row, and on no column that is likely to be corrected or renumbered."""
        draw = derive_seed("split", task.group or [task.prompt.casefold().split(), task.user]) / 2**31
        return "test" if draw < self._test_share else "dev" if draw >= 1 - self._dev_share else "train"


def _split(name: object, where: str) -> Split:
    if split := _SPLITS.get(str(name).strip().lower()):
        return split
    raise MulliganError(f"{where}: the split is {repr(name) if name else 'empty'}; write train, dev or test")


def _whole(cell: object) -> object:
    """A table with gaps in a column writes 5 as 5.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _typed(cell: object, kind: TypeAdapter[Any], where: str) -> object:
    if cell in (None, ""):
        return cell if kind.core_schema["type"] == "str" else None
    if kind.core_schema["type"] == "int" and isinstance(cell, str) and re.fullmatch(r"-?\d{1,3}\.000", cell):
        raise MulliganError(f"{where} is {cell!r}, which may or may not be thousands; write it without the point")
    try:
        try:
            value = kind.validate_python(cell)
        except ValidationError:
            if not (isinstance(cell, str) and cell.startswith(("{", "["))):
                raise
            value = kind.validate_json(cell)
    except ValidationError as error:
        raise MulliganError(f"{where} is {str(cell)[:40]!r}: {error.errors()[0]['msg']}") from None
    return kind.dump_python(value, mode="json")


def _decode_json(file: Path, rows: list[tuple[int, dict[str, Any]]], column: str) -> None:
    """Cells that hold a JSON object or array become it. Next to those, one that only looks so is a slip."""
    decoded, broken = False, []
    for line, row in rows:
        if row[column].startswith(("{", "[")):
            try:
                row[column], decoded = json.loads(row[column]), True
            except (ValueError, RecursionError):
                broken.append(line)
    if decoded and broken:
        raise MulliganError(
            f"{file}, line {broken[0]}: {column} is not valid JSON, unlike in other rows; "
            f"mend it, or keep the column as text with types={{{column!r}: str}}"
        )
