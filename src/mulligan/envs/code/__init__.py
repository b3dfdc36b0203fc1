"""Coding problems, run in a sandbox."""

from mulligan.envs.code.environment import AllHeldOut, Code
from mulligan.envs.code.problems import Problem
from mulligan.envs.code.sandbox import Limits

__all__ = ["AllHeldOut", "Code", "Limits", "Problem"]
