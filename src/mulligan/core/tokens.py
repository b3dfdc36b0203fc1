"""Token rows: what rendering gives the trainer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """A token sequence. `weights[i]` is the loss weight of predicting `ids[i]`, and 0 marks context."""

    ids: tuple[int, ...]
    weights: tuple[float, ...]


TokenExample = tuple[Row, ...]
"""One example. It has several rows where the template renders a turn differently once it is history."""
