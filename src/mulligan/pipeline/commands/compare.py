"""`compare`: several methods and their controls, from one starting model and one collection."""

from pathlib import Path

from mulligan.core.launch import require_one_process
from mulligan.pipeline.comparison.results import Comparison
from mulligan.pipeline.comparison.settings import load_design
from mulligan.pipeline.roles import require_local_extra


def compare(config: str | Path = "mulligan.toml") -> Comparison:
    """Train with several methods and their controls under the same caps, and evaluate each, as a config file says."""
    design = load_design(Path(config))
    require_local_extra()
    require_one_process("a comparison")
    from mulligan.pipeline.comparison.contest import Contest  # imports torch

    result = Contest(design).compare()
    result.keep()
    return result
