"""The multi-turn categories of the Berkeley Function Calling Leaderboard."""

from mulligan.envs.benchmarks.bfcl.environment import BFCL
from mulligan.envs.benchmarks.bfcl.tasks import Variant


def environment_for(variant: str) -> type[BFCL]:
    """`bfcl`, or for example `bfcl:base,TradingBot,brief`. All variants share a name, and so can share a run."""
    return type(BFCL.__name__, (BFCL,), {"variant": Variant.parse(variant), "__module__": __name__})
