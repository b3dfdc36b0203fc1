"""Tools that were written without Mulligan: plain functions, and LangChain's."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.imports import source_digest
from mulligan.core.messages import Effect, ToolSpec
from mulligan.envs.schemas import (
    Arguments,
    Interface,
    InvalidArgumentsError,
    Schemas,
    from_definition,
    from_json_schema,
    from_signature,
    innermost,
)

Run = Callable[[Any, Arguments], Any]
"""Takes the environment, then the parsed arguments."""


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    parse: Callable[[Arguments], Arguments]
    run: Run

    @classmethod
    def of(cls, interface: Interface, effect: Effect, run: Run) -> "Tool":
        name, description, parameters = interface.name, interface.description, interface.parameters
        spec = ToolSpec(name=name, description=description, parameters=parameters, effect=effect)
        return cls(spec, interface.parse, run)


@dataclass(frozen=True)
class Function:
    """An entry of a class's `tools`."""

    function: Any
    effect: Effect
    schema: Schemas | None
    stand_in: Callable[..., Any] | None

    def build(self, provided: Collection[str]) -> Tool:
        """A parameter that is named in `provided` gets the environment's attribute of that name."""
        interface, run = (self._langchain if self._is_langchain else self._plain)(provided)
        return Tool.of(interface, self.effect, filling(self.stand_in, provided) if self.stand_in else run)

    def sources(self) -> list[str]:
        """Digests of the files that hold its code."""
        code = self.function
        if self._is_langchain:
            code = getattr(code, "func", None) or getattr(code, "coroutine", None) or type(code)
        parts = (innermost(part) for part in (code, self.stand_in) if part)
        return [source_digest(getattr(p, "__func__", p) if inspect.isroutine(p) else type(p)) for p in parts]

    @property
    def _is_langchain(self) -> bool:
        return hasattr(self.function, "tool_call_schema")

    def _plain(self, provided: Collection[str]) -> tuple[Interface, Run]:
        function, inner = self.function, innermost(self.function)
        name = getattr(inner, "__name__", type(inner).__name__)
        hidden = {*provided, *getattr(function, "keywords", ())}  # what a partial has bound is not the agent's
        if self.schema is None:
            if not name.isidentifier():
                raise MulliganError("a lambda has no name to give its tool; use def, or give it a schema")
            interface = from_signature(name, function, hidden)
        else:
            interface = from_definition(name, inspect.getdoc(inner) or "", self.schema)
        return _held_to(function, interface, hidden), filling(function, provided)

    def _langchain(self, provided: Collection[str]) -> tuple[Interface, Run]:
        tool, shown = self.function, self.function.tool_call_schema
        schema = shown if isinstance(shown, dict) else shown.model_json_schema()
        parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
        injected = set(tool.get_input_schema().model_fields) & set(provided) - set(schema.get("properties", ()))
        invoke = tool.ainvoke if getattr(tool, "coroutine", None) else tool.invoke

        def run(environment: Any, arguments: Arguments) -> Any:
            return invoke(arguments | {name: getattr(environment, name) for name in injected})

        if self.schema is not None:
            return from_definition(tool.name, tool.description, self.schema), run
        return from_json_schema(tool.name, tool.description, parameters), run


def filling(function: Callable[..., Any], provided: Collection[str]) -> Run:
    wanted = [name for name in inspect.signature(function).parameters if name in provided]

    def run(environment: Any, arguments: Arguments) -> Any:
        return function(**{name: getattr(environment, name) for name in wanted} | arguments)

    return run


def _held_to(function: Callable[..., Any], interface: Interface, hidden: Collection[str]) -> Interface:
    """A schema can allow arguments that the function does not take. Giving one is the agent's mistake, not a crash."""
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    offered = interface.parameters.get("properties", {})
    required = [name for name, p in named.items() if p.default is p.empty and name not in hidden]
    if "properties" in interface.parameters and (unmet := [name for name in required if name not in offered]):
        raise MulliganError(f"tool {interface.name} needs {unmet[0]}, which its schema lacks; name it in `provides`")
    if not takes_any and (unknown := [name for name in offered if name not in named]):
        raise MulliganError(f"the schema of tool {interface.name} has {unknown[0]}, which its function does not take")

    def parse(arguments: Arguments) -> Arguments:
        parsed = interface.parse(arguments)
        strays = [n for n in parsed if n not in offered and (n in hidden or not (takes_any or n in named))]
        problems = [([name], "Unexpected keyword argument") for name in strays]
        if problems := problems + [([name], "Missing required argument") for name in required if name not in parsed]:
            raise InvalidArgumentsError(problems)
        return parsed

    return replace(interface, parse=parse)
