"""Coding problems, run in a sandbox."""

from mulligan.envs.code.environment import AllHeldOut, Code
from mulligan.envs.code.problems import Problem
from mulligan.envs.code.sandbox import Limits

__all__ = ["AllHeldOut", "Code", "Limits", "Problem"]


def environment_for(variant: str) -> type[Code]:
    """`code`, `code:all` or `code:FILE`."""
    return {"": Code, "all": AllHeldOut}.get(variant) or Code.from_file(variant)
