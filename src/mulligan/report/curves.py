"""Training curves, from each job's log or its checkpoint."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite
from pathlib import Path
from statistics import fmean
from typing import Any

from mulligan.core.record import Record
from mulligan.models.lineage import read_lineage
from mulligan.report.privacy import model_name
from mulligan.store import Store

_POINTS = 300
_NAME_LENGTH = 12
"""A job's log and checkpoint are named by this much of its id."""


class Curve(Record):
    name: str
    points: tuple[tuple[int, float], ...]
    smoothed: bool
    """Each point is the mean of several steps."""
    not_finite: int
    """Steps at which it was NaN or infinite."""


class Training(Record):
    name: str
    objective: str
    base: str
    steps: int
    trained_tokens: int | None
    seconds: float | None
    curves: tuple[Curve, ...]


def trainings(store: Store) -> Iterator[Training]:
    for job, settings in store.settings_of("train").items():
        name = Path(job[:_NAME_LENGTH]).name
        lineage = read_lineage(store.folder / "checkpoints" / name)
        totals = lineage.training if lineage else {}
        if steps := list(_logged(store.folder / "logs" / name / "steps.jsonl")) or _saved(totals):
            yield Training(
                name=name,
                objective=settings.get("objective", "sft"),
                base=model_name(lineage.base if lineage else str(settings.get("model", "")).partition("@")[0]),
                steps=len(steps),
                trained_tokens=totals.get("trained_tokens"),
                seconds=totals.get("seconds"),
                curves=tuple(_curves(steps)),
            )


def _logged(file: Path) -> Iterator[dict[str, Any]]:
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError):  # training may be halfway through writing the last line
            if isinstance(figures := json.loads(line), dict):
                yield figures


def _saved(totals: dict[str, Any]) -> list[dict[str, Any]]:
    losses = totals.get("losses", [])
    return [
        {"loss": loss, **more} for loss, more in zip(losses, totals.get("metrics") or [{}] * len(losses), strict=False)
    ]


def _curves(steps: list[dict[str, Any]]) -> Iterator[Curve]:
    series: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for step, figures in enumerate(steps, 1):
        for name, value in figures.items():
            if name != "step" and isinstance(value, int | float):
                series[name].append((step, value))
    for name in sorted(series, key=lambda name: name != "reward"):
        finite = [point for point in series[name] if isfinite(point[1])]
        size = -(-len(finite) // _POINTS) or 1
        parts = (finite[start : start + size] for start in range(0, len(finite), size))
        points = tuple((part[-1][0], fmean(value for _, value in part)) for part in parts)
        yield Curve(name=name, points=points, smoothed=size > 1, not_finite=len(series[name]) - len(finite))
