"""The `@tool` decorator, and schemas from signatures."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from mulligan.core.errors import MulliganError
from mulligan.core.messages import Effect, ToolSpec

Function = TypeVar("Function", bound=Callable[..., Any])
_DECLARATION = "__mulligan_tool__"


def tool(
    function: None = None, /, *, effect: Effect | None = None, stand_in: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Offer a method to the agent.

    `effect` is "read", "write" (changes this episode's state only) or "external" (changes the world).
    `stand_in` is a method with the same parameters, which runs in place of an external tool.
    """
    if function is not None or effect not in get_args(Effect):
        raise MulliganError('a tool must declare its effect: use @tool(effect="read"), "write" or "external"')

    def declare(method: Function) -> Function:
        setattr(method, _DECLARATION, ("write" if stand_in else effect, stand_in))
        return method

    return declare


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[..., Any]
    """Takes the environment, then the parsed arguments."""
    arguments: TypeAdapter[dict[str, Any]]


@cache
def tools_of(cls: type) -> dict[str, Tool]:
    """A class's tools, in the order they were written. An override keeps its parent's declaration."""
    declarations = {
        name: getattr(member, _DECLARATION)
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if inspect.isfunction(member) and hasattr(member, _DECLARATION)
    }
    return {name: _build(name, getattr(cls, name), *declared) for name, declared in declarations.items()}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _build(name: str, method: Callable[..., Any], effect: Effect, stand_in: Callable[..., Any] | None) -> Tool:
    try:
        arguments = _argument_parser(method)
        schema = arguments.json_schema(schema_generator=_Untitled)
    except (NameError, PydanticUserError) as error:
        cause = str(error).splitlines()[0]
        raise MulliganError(f"the parameters of tool {name} need types that JSON can hold: {cause}") from error
    docs = docstring_parser.parse(inspect.getdoc(method) or "")
    for parameter in docs.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)
    spec = ToolSpec(name=name, description=(docs.description or "").strip(), parameters=schema, effect=effect)
    return Tool(spec, stand_in or method, arguments)


def _argument_parser(method: Callable[..., Any]) -> TypeAdapter[dict[str, Any]]:
    """Validates apart from the call, so that a tool's own ValidationError is not blamed on the agent."""

    def parsed(**arguments: Any) -> dict[str, Any]:
        return arguments

    _self, *parameters = inspect.signature(method).parameters.values()
    by_name = [p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    hints = get_type_hints(method, include_extras=True)
    parsed.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    parsed.__annotations__ = {p.name: hints.get(p.name, Any) for p in by_name}
    return TypeAdapter(cast(Any, parsed))
