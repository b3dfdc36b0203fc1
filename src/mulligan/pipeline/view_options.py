"""The settings of `view`."""

from pathlib import Path

from mulligan.core.record import Record


class ViewOptions(Record):
    out: Path | None = None
    """The file to write. Defaults to report.html in the run."""
