"""Progress bars, on stderr."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress(description: str, total: int, *, unit: str = "episode", done: int = 0) -> "tqdm[Any]":
    """A bar that appears only if the work takes a while, and that redraws rarely in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, initial=done, unit=unit, delay=1, mininterval=interval, leave=False)
