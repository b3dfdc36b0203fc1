"""The settings of `view`."""

from pathlib import Path

from pydantic import Field

from mulligan.core.episode import Outcome
from mulligan.pipeline.data_options import RedactOptions
from mulligan.pipeline.options import Names


class ViewOptions(RedactOptions):
    out: Path | None = None
    """The file to write. Defaults to report.html in the run."""
    overwrite: bool = False
    """Replace the file even if it is not an earlier report of this run."""
    method: Names = Field(default=[])
    """Hold only these methods' episodes, with commas. Whatever the filters, the counts cover the whole run."""
    family: Names = Field(default=[])
    """Hold only the episodes of these task families."""
    task: Names = Field(default=[])
    """Hold only the episodes of the tasks with these ids."""
    episode: Names = Field(default=[])
    """Hold only the episodes with these ids, or starts of ids."""
    outcome: Outcome | None = None
    """Hold only the episodes with this outcome."""
    pattern: str | None = None
    """Hold only the failures whose cause or pattern has this text."""
    limit: int = Field(default=5000, ge=0)
    """Past this many episodes the file holds a sample. With 0 it holds the figures alone."""
    megabytes: float = Field(default=20, gt=0)
    """Past about this size the file holds a sample."""
