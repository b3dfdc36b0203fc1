"""BFCL's API classes, called by name. Its own executor uses `eval`, and keeps instances in module globals."""

import ast
import copy
import decimal
import importlib
import inspect
import json
import random
from contextlib import suppress
from typing import Any

import mpmath
from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING, STATELESS_CLASSES

from mulligan.core.environment import Observation
from mulligan.core.messages import ToolCall
from mulligan.core.record import digest, storable
from mulligan.core.tasks import Task
from mulligan.envs.benchmarks.bfcl.tools import tools_of_api

_COSTLY = ("precision", "exponent", "decimal_places")
_MOST_DIGITS = 1000  # far beyond any task; `power(9, 10**10)` would stall every episode
_NOT_STATE = ("_api_description", "_flight_cost_lookup")  # the second is a cache, refilled before each use


class World:
    """The API instances of one task."""

    def __init__(self, task: Task) -> None:
        self.instances = {api: _instance(api, task) for api in task.data["apis"]}
        self._owners = {tool.name: api for api in self.instances for tool in tools_of_api(api)}

    def reject(self, call: ToolCall) -> Observation | None:
        """Only what Python would refuse. BFCL runs a call whose values have the wrong type, and so must this."""
        if call.name not in self._owners:
            return Observation.no_such_tool(call)
        try:
            inspect.signature(self._method(call.name)).bind(**call.arguments)
        except TypeError as error:
            return Observation.failure("invalid", f"invalid_arguments: {error}")
        return None

    def run(self, call: ToolCall) -> Observation:
        """A result is worded as BFCL's executor words it."""
        if rejection := self.reject(call):
            return rejection
        try:
            with decimal.localcontext(), mpmath.workprec(mpmath.mp.prec):  # the math tools set both precisions
                result = self._invoke(call)
                text = _as_text(result)
        except Exception as error:
            return Observation(storable(f"Error during execution: {error}"), "refused")
        return Observation(storable(text), "refused" if _is_error(result) else None)

    def read_gold(self, source: str) -> ToolCall:
        """From a call in Python's syntax, whose arguments can be positional."""
        call = ast.parse(source, mode="eval").body
        assert isinstance(call, ast.Call)
        name = ast.unparse(call.func)
        positional = zip(inspect.signature(self._method(name)).parameters, call.args, strict=False)
        arguments = [*positional, *((keyword.arg, keyword.value) for keyword in call.keywords)]
        return ToolCall(name=name, arguments={str(key): ast.literal_eval(value) for key, value in arguments})

    def state(self) -> dict[str, dict[str, str]]:
        """As text, since directories point to their parents."""
        return {
            api: {
                name: digest(value.getstate()) if isinstance(value, random.Random) else repr(value)
                for name, value in vars(instance).items()
                if name not in _NOT_STATE
            }
            for api, instance in self.instances.items()
        }

    def _invoke(self, call: ToolCall) -> object:
        for name in _COSTLY:
            if isinstance(value := call.arguments.get(name), int | float | str) and abs(float(value)) > _MOST_DIGITS:
                raise ValueError(f"{name} is too large")
        method = self._method(call.name)
        bound = inspect.signature(method).bind(**call.arguments)
        bound.apply_defaults()
        # The APIs keep and later change the lists that they are given, their own default ones included.
        return method(**copy.deepcopy(bound.arguments))

    def _method(self, name: str) -> Any:
        return getattr(self.instances[self._owners[name]], name)


def _instance(api: str, task: Task) -> Any:
    instance = getattr(importlib.import_module(CLASS_FILE_PATH_MAPPING[api]), api)()
    if api not in STATELESS_CLASSES:
        scenario = copy.deepcopy(task.data["initial_config"].get(api, {}))
        instance._load_scenario(scenario, long_context=task.data["long_context"])
    return copy.deepcopy(instance)  # in a long context, it shares records with its module


def _as_text(result: object) -> str:
    if isinstance(result, dict):
        with suppress(TypeError, ValueError):
            return json.dumps(result)
    return str(result)


def _is_error(result: object) -> bool:
    match result:
        case {"error": _} | [{"error": _}]:
            return True
        case [str(message)]:
            return message.startswith("Error")
    return False
