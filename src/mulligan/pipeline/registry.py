"""From `--method` to methods, built in or the user's own."""

import inspect
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.imports import import_object, source_digest
from mulligan.data.review import PERTURB
from mulligan.methods.agent_r import AgentR
from mulligan.methods.attempt import Method
from mulligan.methods.reflexion.method import ReflexionMethod
from mulligan.methods.resft import METHODS
from mulligan.pipeline.options import RepairSettings

_TAKEN = ("collect", "import", "demonstration", PERTURB)


def load_methods(options: RepairSettings) -> tuple[dict[str, Method], dict[str, Any]]:
    """The methods that repair failures by name, and those of their settings that affect results."""
    configurable: dict[str, tuple[Method, object]] = {
        "agent-r": (AgentR(options.agent_r), options.agent_r.model_dump(mode="json")),
        "reflexion": (ReflexionMethod(options.reflexion), options.reflexion.identity()),
    }
    methods: dict[str, Method] = {}
    settings: dict[str, Any] = {}
    for given in options.method:
        if given == PERTURB:  # it starts from passes
            continue
        if given in METHODS:
            methods[given] = METHODS[given]
        elif given in configurable:
            methods[given], settings[given] = configurable[given]
        elif callable(given) or ":" in given:
            own = given if callable(given) else import_object(given)
            name = getattr(own, "__name__", "")
            if not inspect.iscoroutinefunction(own) or name in (*METHODS, *configurable, *_TAKEN):
                raise MulliganError(f"{given} must be an `async def` that takes an Attempt, with a name of its own")
            methods[name], settings[name] = own, source_digest(own)
        else:
            choices = ", ".join([*METHODS, *configurable, PERTURB])
            raise MulliganError(f"there is no method {given}; choose among {choices}, or give file.py:function")
    return methods, settings
