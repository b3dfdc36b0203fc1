"""ScienceWorld: 30 types of school science task, in a simulated house."""

from fnmatch import fnmatchcase

from mulligan.core.errors import MulliganError
from mulligan.envs.benchmarks.scienceworld.environment import ScienceWorld
from mulligan.envs.benchmarks.scienceworld.tasks import VARIATIONS

__all__ = ["ScienceWorld"]


def environment_for(variant: str) -> type[ScienceWorld]:
    """`scienceworld`, or some task types, as in `scienceworld:boil,find-*`."""
    if not variant:
        return ScienceWorld
    chosen: set[str] = set()
    for pattern in map(str.strip, variant.split(",")):
        if not (matches := {name for name in VARIATIONS if fnmatchcase(name, pattern)}):
            raise MulliganError(f"ScienceWorld has no task type {pattern!r}; use any of {', '.join(VARIATIONS)}")
        chosen |= matches
    task_types = tuple(name for name in VARIATIONS if name in chosen)
    return type("ScienceWorld", (ScienceWorld,), {"task_types": task_types, "__module__": ScienceWorld.__module__})
