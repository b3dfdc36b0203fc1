"""Token rows: what rendering gives the trainer."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """A token sequence. `weights[i]` is the loss weight of predicting `ids[i]`, and 0 marks context."""

    ids: tuple[int, ...]
    weights: tuple[float, ...]


TokenExample = tuple[Row, ...]
"""One example. It has several rows where the template renders a turn differently once it is history."""


def rows_of(turns: Iterable[tuple[tuple[int, ...], tuple[int, ...]]]) -> TokenExample:
    """From each turn's context and its own ids. A turn joins the row before it if its context goes on from there."""
    rows: list[Row] = []
    for context, turn in turns:
        continues = rows and context[: len(rows[-1].ids)] == rows[-1].ids
        earlier = rows.pop().weights if continues else ()
        rows.append(Row(context + turn, earlier + (0.0,) * (len(context) - len(earlier)) + (1.0,) * len(turn)))
    return tuple(rows)
