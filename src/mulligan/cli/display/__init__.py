"""Results, for a person at a terminal. Each module registers the results that it can show."""

from mulligan.cli.display import bench, comparison, data, environments, episodes, evaluation, report, runs, stages
from mulligan.cli.display.base import display

__all__ = [
    "bench",
    "comparison",
    "data",
    "display",
    "environments",
    "episodes",
    "evaluation",
    "report",
    "runs",
    "stages",
]
