"""`tool`, and how a class's tools are found."""

import inspect
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar, get_args, overload

from mulligan.core.errors import MulliganError
from mulligan.core.messages import Effect
from mulligan.envs.functions import Function, Tool
from mulligan.envs.resources import Resource, declared
from mulligan.envs.schemas import Schemas, from_signature

Method = TypeVar("Method", bound=Callable[..., Any])
StandIn = Callable[..., Any] | None
_DECLARATION = "__mulligan_tool__"


@overload
def tool(*, effect: Effect, stand_in: StandIn = None) -> Callable[[Method], Method]: ...
@overload
def tool(function: Any, /, *, effect: Effect, schema: Schemas | None = None, stand_in: StandIn = None) -> Function: ...
def tool(
    function: Any = None, /, *, effect: Effect | None = None, schema: Schemas | None = None, stand_in: StandIn = None
) -> Any:
    """Offer a method to the agent with `@tool(...)`, or an existing function with `tools = [tool(function, ...)]`.

    `effect` is "read", "write" (changes this episode's state only) or "external" (changes the world).
    `schema` is its OpenAI or Anthropic definition, or a list that holds it. By default the signature gives one.
    `stand_in` has the same parameters, and runs in place of an external tool.
    """
    if effect is None or effect not in get_args(Effect):
        raise MulliganError('a tool must declare its effect: use @tool(effect="read"), "write" or "external"')
    if stand_in and effect == "external":
        effect = "write"
    if function is not None:
        return Function(function, effect, schema, stand_in)
    if schema is not None:
        raise MulliganError("a method's schema comes from its signature; use tools = [tool(function, schema=...)]")

    def declare(method: Method) -> Method:
        setattr(method, _DECLARATION, (effect, stand_in))
        return method

    return declare


@cache
def tools_of(cls: type) -> dict[str, Tool]:
    """A class's tools, in the order they were written. An override keeps its parent's declaration."""
    declarations = {
        name: getattr(member, _DECLARATION)
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if inspect.isfunction(member) and hasattr(member, _DECLARATION)
    }
    methods = [_method(name, getattr(cls, name), *declaration) for name, declaration in declarations.items()]
    return by_name([*(function.build(provided_by(cls)) for function in functions_of(cls)), *methods])


def functions_of(cls: type) -> list[Function]:
    listed = getattr(cls, "tools", ())
    entries = list(listed) if isinstance(listed, list | tuple) else []
    for entry in entries:
        if not isinstance(entry, Function):
            name = getattr(entry, "__name__", None) or getattr(entry, "name", "function")
            raise MulliganError(f'each of {cls.__name__}.tools must declare its effect: tool({name}, effect="read")')
    if stray := next((name for name in declared(cls, Function)), None):
        raise MulliganError(f"{cls.__name__}.{stray} is not offered to the agent; put it in the list `tools`")
    return entries


def provided_by(cls: type) -> list[str]:
    """The attributes that fill a function's parameters of the same names."""
    provides = getattr(cls, "provides", ())
    return [*declared(cls, Resource), *([provides] if isinstance(provides, str) else provides)]


def is_method_tool(cls: type, name: str) -> bool:
    return any(hasattr(vars(base).get(name), _DECLARATION) for base in cls.__mro__)


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for each in tools:
        if found.setdefault(each.spec.name, each) is not each:
            raise MulliganError(f"two tools are named {each.spec.name}; rename or leave out one")
    return found


def _method(name: str, method: Callable[..., Any], effect: Effect, stand_in: StandIn) -> Tool:
    interface = from_signature(name, method, hidden=list(inspect.signature(method).parameters)[:1])
    return Tool.of(interface, effect, lambda environment, arguments: (stand_in or method)(environment, **arguments))
