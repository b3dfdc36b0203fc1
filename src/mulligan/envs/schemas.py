"""What a tool takes: read from its signature, or from a JSON Schema that it already has."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast, get_type_hints

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from mulligan.core.errors import MulliganError

Arguments = dict[str, Any]
Schemas = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI's, Anthropic's and MCP's


class InvalidArgumentsError(Exception):
    def __init__(self, problems: Iterable[tuple[Iterable[object], str]]) -> None:
        """Each problem is a place in the arguments, and what is wrong there."""
        placed = ((".".join(map(str, place)), problem) for place, problem in problems)
        super().__init__("; ".join(f"{place}: {problem}" if place else problem for place, problem in placed))


@dataclass(frozen=True)
class Interface:
    name: str
    description: str
    parameters: dict[str, Any]
    parse: Callable[[Arguments], Arguments]
    """Apart from the call, so that a tool's own ValidationError is not blamed on the agent."""


def from_signature(name: str, function: Callable[..., Any], hidden: Collection[str]) -> Interface:
    try:
        parser = _argument_parser(function, hidden)
        schema = parser.json_schema(schema_generator=_Untitled)
    except (NameError, PydanticUserError) as error:
        raise MulliganError(
            f"the parameters of tool {name} need types that JSON can hold, "
            f"or a place in `provides` if the agent does not give them: {str(error).splitlines()[0]}"
        ) from error
    docs = docstring_parser.parse(inspect.getdoc(innermost(function)) or "")
    for parameter in docs.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description)

    def parse(arguments: Arguments) -> Arguments:
        try:
            return parser.validate_python(arguments)
        except ValidationError as error:
            raise InvalidArgumentsError((problem["loc"], problem["msg"]) for problem in error.errors()) from None

    return Interface(name, (docs.description or "").strip(), schema, parse)


def from_definition(name: str, description: str, given: Schemas) -> Interface:
    """From a tool's definition in any provider's form, a list that holds it, or the bare schema of its parameters."""
    if isinstance(given, Mapping):
        definition = given.get("function", given)
    else:
        by_name = {each.get("name"): each for each in (item.get("function", item) for item in given)}
        if (definition := by_name.get(name)) is None:
            raise MulliganError(f"no schema in the list is named {name}; give that tool its own schema")
    if "name" not in definition:
        return from_json_schema(name, definition.get("description", description), dict(definition))
    nothing = {"type": "object", "properties": {}}
    parameters = next((definition[key] for key in _PARAMETER_KEYS if definition.get(key)), nothing)
    return from_json_schema(definition["name"], definition.get("description") or "", parameters)


def from_json_schema(name: str, description: str, schema: dict[str, Any]) -> Interface:
    import jsonschema
    import referencing

    dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise MulliganError(f"the schema of tool {name} is wrong at {error.json_path}: {error.message}") from None
    validator = dialect(schema, registry=referencing.Registry())  # with an empty registry, no `$ref` is fetched

    def parse(arguments: Arguments) -> Arguments:
        if problems := sorted(validator.iter_errors(arguments), key=lambda error: (error.json_path, error.message)):
            raise InvalidArgumentsError((problem.absolute_path, problem.message) for problem in problems)
        return arguments

    return Interface(name, description, schema, parse)


def innermost(function: Any) -> Any:
    """What a decorator or a partial wraps."""
    function = inspect.unwrap(function)
    return innermost(function.func) if hasattr(function, "keywords") else function


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _argument_parser(function: Callable[..., Any], hidden: Collection[str]) -> TypeAdapter[Arguments]:
    def parsed(**arguments: Any) -> Arguments:
        return arguments

    shown = [p for p in inspect.signature(function).parameters.values() if p.name not in hidden]
    by_name = [p if p.kind is p.VAR_KEYWORD else p.replace(kind=p.KEYWORD_ONLY) for p in shown]
    # Only these are resolved, since a hidden parameter's type may be imported for type checkers alone.
    parsed.__annotations__ = {p.name: Any if p.annotation is p.empty else p.annotation for p in by_name}
    namespace = getattr(innermost(function), "__globals__", None)
    parsed.__annotations__ = get_type_hints(parsed, namespace, include_extras=True)
    parsed.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    return TypeAdapter(cast(Any, parsed))
