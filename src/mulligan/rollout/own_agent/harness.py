"""What a user's loop is given."""

import asyncio
import copy
import inspect
import keyword
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import WithJsonSchema
from pydantic_core import to_jsonable_python

from mulligan.core.messages import ToolCall, ToolSpec
from mulligan.core.tasks import Task
from mulligan.rollout.own_agent.asks import EpisodeOver, Line, UserRequest


@dataclass(frozen=True)
class Harness:
    """One episode's model, tools and user."""

    base_url: str
    api_key: str = field(repr=False)
    """Opens `base_url` for this episode alone. It is not the model's own key."""
    model: str
    task: Task
    """Its `prompt` is the user's first turn. Its `data` can hold the answer."""
    system_prompt: str
    """The environment's. The loop is free to use its own."""
    _specs: Sequence[ToolSpec] = field(repr=False)
    _line: Line = field(repr=False)

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's format."""
        return [copy.deepcopy(spec.to_openai()) for spec in self._specs]

    @cached_property
    def tools(self) -> dict[str, Callable[..., str]]:
        """By name. Each gives its result as text, which starts with "Error: " if the call failed."""
        return {spec.name: _described(self._plain(spec), spec) for spec in self._specs}

    @cached_property
    def async_tools(self) -> dict[str, Callable[..., Awaitable[str]]]:
        return {spec.name: _described(self._awaitable(spec), spec) for spec in self._specs}

    def next_user_turn(self) -> str | None:
        """The user's reply to the model's last words, or None when the conversation is over."""
        words: str | None = self._line.ask(UserRequest()).result()
        return words

    async def anext_user_turn(self) -> str | None:
        words: str | None = await asyncio.wrap_future(self._line.ask(UserRequest()))
        return words

    def _plain(self, spec: ToolSpec) -> Callable[..., str]:
        def tool(*values: Any, **named: Any) -> str:
            return _result(self._line.ask(_call(spec, values, named)).result())

        return tool

    def _awaitable(self, spec: ToolSpec) -> Callable[..., Awaitable[str]]:
        async def tool(*values: Any, **named: Any) -> str:
            return _result(await asyncio.wrap_future(self._line.ask(_call(spec, values, named))))

        return tool


def _call(spec: ToolSpec, values: Sequence[Any], named: dict[str, Any]) -> ToolCall:
    """Names and types are left for the environment to check, since a wrong one is the model's mistake."""
    given = dict(zip(_names(spec)[: len(values)], values, strict=True)) | named
    return ToolCall(name=spec.name, arguments=to_jsonable_python(given))


def _result(text: str | None) -> str:
    if text is None:
        raise EpisodeOver
    return text


def _names(spec: ToolSpec) -> list[str]:
    required = spec.parameters.get("required", ())
    return sorted(spec.parameters.get("properties", {}), key=lambda name: name not in required)


def _described(function: Any, spec: ToolSpec) -> Any:
    """Gives it the signature from which pydantic, and so LangChain, derives the tool's own schema again."""
    function.__name__ = function.__qualname__ = spec.name
    function.__doc__, function.schema = spec.description or spec.name, copy.deepcopy(spec.to_openai())
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in _names(spec)):
        return function
    parameters = []
    for name in _names(spec):
        schema = _inlined(spec.parameters["properties"][name], spec.parameters.get("$defs", {}))
        schema = schema if isinstance(schema, dict) else {}
        default = inspect.Parameter.empty if name in spec.parameters.get("required", ()) else schema.get("default")
        kind, annotation = inspect.Parameter.POSITIONAL_OR_KEYWORD, Annotated[Any, WithJsonSchema(schema)]
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=annotation))
    function.__signature__ = inspect.Signature(parameters, return_annotation=str)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters} | {"return": str}
    return function


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """A parameter's schema must stand alone. A definition is left open where it refers to itself."""
    match schema:
        case {"$ref": str(reference), **rest}:
            others = dict(definitions)
            return _inlined(others.pop(reference.rpartition("/")[2], {}), others) | _inlined(rest, definitions)
        case dict():
            return {key: _inlined(value, definitions) for key, value in schema.items()}
        case list():
            return [_inlined(item, definitions) for item in schema]
    return schema
