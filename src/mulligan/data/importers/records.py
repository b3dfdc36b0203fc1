"""Splits a file into records, each of which should hold one conversation."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.scanning import Scanner
from mulligan.data.importers.dialects import is_message
from mulligan.data.importers.tau import Results, Simulation

Placed = tuple[int, Any]
"""A value, after the line that it starts on."""


def read_records(file: Path, on_read: Callable[[int], object]) -> Iterator[Placed]:
    """JSON Lines, an array and a single object are all a row of values, so none needs telling from another."""
    try:
        with file.open("rb") as stream:
            yield from _gather_messages(_top_level(Scanner(file, stream, on_read)))
    except OSError as error:
        raise MulliganError(f"cannot read {file}: {error.strerror}") from error


def _top_level(scanner: Scanner) -> Iterator[Placed]:
    while start := scanner.peek():
        if start == "[":
            yield from _gather_messages(_elements(scanner))
        elif start == "{":
            yield from _object(scanner)
        else:
            yield scanner.line, scanner.value()


def _elements(scanner: Scanner) -> Iterator[Placed]:
    for _ in scanner.elements():
        if scanner.peek() == "{":
            yield from _object(scanner)
        else:
            yield scanner.line, scanner.value()


def _object(scanner: Scanner) -> Iterator[Placed]:
    """The object itself, or each simulation of a tau2 file, which is one object however long it is."""
    line = scanner.line
    fields: dict[str, Any] = {}
    waiting: list[Placed] | None = None
    for key in scanner.names():
        if key != "simulations" or scanner.peek() != "[":
            fields[key] = scanner.value()
            continue
        simulations = ((scanner.line, scanner.value()) for _ in scanner.elements())
        if {"info", "tasks"} <= fields.keys():
            waiting = []
            yield from _with_results(simulations, fields)
        else:
            waiting = list(simulations)
    yield from [(line, fields)] if waiting is None else _with_results(waiting, fields)


def _with_results(simulations: Iterable[Placed], fields: dict[str, Any]) -> Iterator[Placed]:
    results = Results(fields)
    return ((line, Simulation(simulation, results)) for line, simulation in simulations)


def _gather_messages(values: Iterable[Placed]) -> Iterator[Placed]:
    """Messages that stand next to each other are one conversation."""
    for loose, group in groupby(values, key=lambda placed: is_message(placed[1])):
        if loose:
            lines, messages = zip(*group, strict=True)
            yield lines[0], list(messages)
        else:
            yield from group
