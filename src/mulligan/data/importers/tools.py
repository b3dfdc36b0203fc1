"""Reads the tools and the calls in a log."""

from collections.abc import Iterable, Iterator
from typing import Any

from mulligan.core.messages import ToolCall, ToolSpec, guess_effect
from mulligan.data.importers.chat import read_call
from mulligan.data.importers.log import LoggedCall, UnreadableError, first, listed, mapping, text
from mulligan.models.parsing import MalformedCallError, checked_call, read_json


def read_tools(entries: object) -> tuple[ToolSpec, ...]:
    return tuple(_specs(listed(entries, "tools")))


def _specs(entries: Iterable[Any]) -> Iterator[ToolSpec]:
    for entry in map(mapping, entries):
        function = mapping(entry.get("function")) or entry
        schema = first(function, "parameters", "input_schema", "inputSchema", "params")
        if not function.get("name") or (schema is None and entry.get("type") != "function"):
            continue  # a bare name or a server's own tool, whose schema the log does not know
        try:  # a schema must be as storable as arguments are
            tool = checked_call(function["name"], {"type": "object", "properties": {}} if schema is None else schema)
        except MalformedCallError:
            raise UnreadableError(f"the schema of {text(function['name'])[:40]} is no usable object") from None
        description = text(first(function, "description", "doc"))
        yield ToolSpec(
            name=tool.name, description=description, parameters=tool.arguments, effect=guess_effect(tool.name)
        )


def parse_call(call: LoggedCall) -> ToolCall:
    """Raises `MalformedCallError`."""
    arguments = read_json(call.arguments.strip() or "{}") if isinstance(call.arguments, str) else call.arguments
    return checked_call(call.name, {} if arguments is None else arguments)


def read_reference(entries: Iterable[Any]) -> tuple[ToolCall, ...]:
    try:
        return tuple(parse_call(read_call(entry)) for entry in entries)
    except MalformedCallError as error:
        raise UnreadableError(f"a reference call cannot be read: {error}") from None
