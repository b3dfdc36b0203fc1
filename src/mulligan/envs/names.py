"""From `--env` to an environment class."""

import inspect
from importlib.metadata import entry_points

from mulligan.core.errors import MulliganError
from mulligan.core.imports import import_object, users_code
from mulligan.envs.benchmarks.packages import BENCHMARKS, require

ENTRY_POINTS = "mulligan.environments"
BUILT_IN = {
    "warehouse": "mulligan.envs.warehouse:Warehouse",
    "code": "mulligan.envs.code:environment_for",
    "bfcl": "mulligan.envs.benchmarks.bfcl:environment_for",
    "textcraft": "mulligan.envs.benchmarks.textcraft:environment_for",
    "scienceworld": "mulligan.envs.benchmarks.scienceworld:environment_for",
    "tau2": "mulligan.envs.benchmarks.tau2:environment_for",
    "agentgym": "mulligan.envs.benchmarks.agentgym:environment_for",
}
"""Like an entry point, each names a class, or a function from the text after the name's colon to a class."""


def find_environment(env: str) -> object:
    name, _, variant = env.partition(":")
    registered = {} if name in BUILT_IN else {point.name: point for point in entry_points(group=ENTRY_POINTS)}
    if name in BUILT_IN or name in registered:
        if name in BENCHMARKS:
            require(name)
        with users_code(f"loading {name}"):
            found = registered[name].load() if registered else import_object(BUILT_IN[name])
            if not inspect.isclass(found):
                return found(variant)
        if not variant:
            return found
        if not variant[0].isupper():  # `warehouse:Class` can still mean the user's own module of that name
            raise MulliganError(f"{name} has no variants; remove :{variant}")
    where, _, attribute = env.rpartition(":")
    if not where or not attribute.isidentifier():
        names = ", ".join([*BUILT_IN, *registered])
        raise MulliganError(f"unknown environment {env!r}; use {names}, file.py:Class or module:Class")
    return import_object(env)
