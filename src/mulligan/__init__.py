"""Mulligan turns an agent's failures into verified training data, trains on it, and measures recovery."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mulligan.core.environment import Environment, Feedback, Observation, Opening, call
    from mulligan.core.errors import MulliganError, ToolError
    from mulligan.core.faults import Fault
    from mulligan.core.skills import Skill
    from mulligan.core.tasks import Task
    from mulligan.core.tree import Transcript, note
    from mulligan.envs.tool_environment import ToolEnvironment
    from mulligan.envs.tools import tool
    from mulligan.methods.attempt import Attempt
    from mulligan.pipeline.checking import check_env
    from mulligan.pipeline.demo import demo
    from mulligan.pipeline.diagnosing import diagnose
    from mulligan.pipeline.exporting import export
    from mulligan.pipeline.fitting import train
    from mulligan.pipeline.importing import import_episodes
    from mulligan.pipeline.labelling import label
    from mulligan.pipeline.mending import repair
    from mulligan.pipeline.reading import audit, stats
    from mulligan.pipeline.rounds import run
    from mulligan.pipeline.sampling import collect
    from mulligan.pipeline.scaffold import init
    from mulligan.pipeline.scoring import evaluate
    from mulligan.pipeline.showing import show
    from mulligan.pipeline.skill_mining import skills
    from mulligan.rollout.branching import Branch

# Each name is imported on first use, which keeps `mulligan --help` and `import mulligan` quick.
_HOMES = {
    "core.environment": ("Environment", "Feedback", "Observation", "Opening", "call"),
    "core.errors": ("MulliganError", "ToolError"),
    "core.faults": ("Fault",),
    "core.skills": ("Skill",),
    "core.tasks": ("Task",),
    "core.tree": ("Transcript", "note"),
    "envs.tool_environment": ("ToolEnvironment",),
    "envs.tools": ("tool",),
    "pipeline.checking": ("check_env",),
    "pipeline.demo": ("demo",),
    "pipeline.fitting": ("train",),
    "pipeline.diagnosing": ("diagnose",),
    "pipeline.exporting": ("export",),
    "pipeline.reading": ("audit", "stats"),
    "pipeline.rounds": ("run",),
    "pipeline.sampling": ("collect",),
    "pipeline.mending": ("repair",),
    "pipeline.scaffold": ("init",),
    "pipeline.importing": ("import_episodes",),
    "pipeline.labelling": ("label",),
    "pipeline.showing": ("show",),
    "pipeline.skill_mining": ("skills",),
    "methods.attempt": ("Attempt",),
    "rollout.branching": ("Branch",),
    "pipeline.scoring": ("evaluate",),
}

__all__ = [
    "Attempt",
    "Branch",
    "Environment",
    "Fault",
    "Feedback",
    "MulliganError",
    "Observation",
    "Opening",
    "Skill",
    "Task",
    "ToolEnvironment",
    "ToolError",
    "Transcript",
    "audit",
    "call",
    "check_env",
    "collect",
    "demo",
    "diagnose",
    "evaluate",
    "export",
    "import_episodes",
    "init",
    "label",
    "note",
    "repair",
    "run",
    "show",
    "skills",
    "stats",
    "tool",
    "train",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"mulligan.{home}"), name)
        raise AttributeError(f"module 'mulligan' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
