"""Reads a table of named values from CSV or JSON Lines, as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_text
from mulligan.core.scanning import MAX_VALUE_LENGTH, Scanner

Rows = Iterator[tuple[int, dict[str, Any]]]
"""Each after the line that it starts on."""
_LINES_ABOVE_HEADER = 20


def is_csv(file: Path) -> bool:
    return file.suffix.lower() in (".csv", ".tsv")


def column_key(name: str) -> str:
    """What the spellings of a column's name share."""
    return "_".join(name.lower().split())


def read_rows(file: Path, column: str) -> Rows:
    """A CSV file's header is the first row that names `column`, and its cells are text."""
    return _csv_rows(file, column) if is_csv(file) else _json_rows(file)


def _json_rows(file: Path) -> Rows:
    try:
        with file.open("rb") as stream:
            scanner = Scanner(file, stream, int)
            while start := scanner.peek():
                for _ in scanner.elements() if start == "[" else [None]:
                    line, row = scanner.line, scanner.value()
                    if not isinstance(row, dict):
                        raise MulliganError(f'{file}, line {line}: a row must be an object, such as {{"id": ...}}')
                    yield line, row
    except OSError as error:
        raise MulliganError(f"cannot read {file}: {error.strerror}") from error


def _csv_rows(file: Path, column: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_LENGTH))
    lines = io.StringIO(read_text(file)).readlines()
    above, delimiter = _find_header(file, lines, column)
    rows = _cells(file, lines, above, delimiter)
    line, columns = next(rows)
    keys = [column_key(name) for name in columns if name]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise MulliganError(f"{file}, line {line}: two columns are called {repeated!r}; rename one")
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise MulliganError(
                f"{file}, line {line}: there are more cells than columns; quote any cell that holds a separator"
            )
        if cells != columns:  # joining files leaves their headers
            cells += [""] * (len(columns) - len(cells))
            yield line, {name: cell for name, cell in zip(columns, cells, strict=False) if name}


def _find_header(file: Path, lines: list[str], column: str) -> tuple[int, str]:
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            if column_key(column) in map(
                column_key, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ):
                return number, delimiter
    first = next((line.strip() for line in lines if line.strip()), "")
    raise MulliganError(f"{file} has no column {column!r}; its first row must name the columns, and is {first[:100]!r}")


def _cells(file: Path, lines: list[str], above: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip().lstrip("\ufeff") for cell in row]):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise MulliganError(
            f"{file}, line {line}: a quoted cell is not closed where it ends ({error}); double any quote inside it"
        ) from None
