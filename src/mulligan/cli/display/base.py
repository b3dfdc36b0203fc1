"""A result is shown as a series of lines and tables."""

from collections.abc import Iterator
from functools import singledispatch

from rich.console import Console
from rich.table import Table

from mulligan.cli.text import printable

Parts = Iterator[str | Table]


def display(result: object) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for part in parts(result):
        console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


@singledispatch
def parts(result: object) -> Parts:
    yield str(result)
