"""`stats`."""

from pathlib import Path

from mulligan.data.stats import Stats, compute_stats
from mulligan.evaluation.revisions import RevisionMetrics, revision_metrics
from mulligan.store import Store


class RunStats(Stats):
    agent_r: RevisionMetrics | None


def stats(run: str | Path) -> RunStats:
    """Count the run's episodes, causes, examples and rejections."""
    with Store.open(run) as store:
        return RunStats(**dict(compute_stats(store)), agent_r=revision_metrics(store))
