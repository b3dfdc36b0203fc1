"""Every text in a value, however records, lists and quoted JSON nest it. A new field is covered by default."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

from mulligan.core.episode import Origin
from mulligan.core.messages import Message, ToolCall

Value = TypeVar("Value")

_OWN_NAMES = {Origin: {"id", "job", "parent", "method", "state"}, ToolCall: {"id"}, Message: {"tool_call_id"}}
"""Mulligan makes these up, and finds things by them."""
_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')


def texts_in(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text, after the key that it stands under in a JSON object, if any. A number there counts as text."""
    if isinstance(value, str):
        if (inner := _as_json(value)) is None:
            yield key, value
        else:
            yield from texts_in(inner, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from texts_in(name)
            yield from texts_in(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, key)
    elif _is_number(value):
        yield key, str(value)
    else:
        for item in _fields(value).values():
            yield from texts_in(item)


def with_texts(value: Value, change: Callable[[str], str]) -> Value:
    """A copy with each text changed. Quoted JSON keeps its layout, and stays valid."""
    changed: Any = value
    if isinstance(value, str):
        is_plain = _as_json(value) is None
        changed = change(value) if is_plain else _JSON_SCALAR.sub(lambda found: _scalar(found[0], change), value)
    elif isinstance(value, dict):
        changed = {with_texts(name, change): with_texts(item, change) for name, item in value.items()}
    elif isinstance(value, list):
        changed = [with_texts(item, change) for item in value]
    elif isinstance(value, tuple):  # JSON has none, so a number here is an index
        changed = tuple(item if _is_number(item) else with_texts(item, change) for item in value)
    elif _is_number(value):
        changed = json.loads(_scalar(json.dumps(value), change))
    elif fields := {name: with_texts(item, change) for name, item in _fields(value).items()}:
        changed = (
            value.model_copy(update=fields) if isinstance(value, BaseModel) else dataclasses.replace(changed, **fields)
        )
    return changed  # type: ignore[no-any-return]


def _scalar(written: str, change: Callable[[str], str]) -> str:
    if written.startswith('"'):
        old = json.loads(written)
        new = with_texts(old, change)
        return written if new == old else json.dumps(new, ensure_ascii=written.isascii())
    new = change(written)
    return new if new == written or new.isdigit() else json.dumps(new)


def _as_json(text: str) -> object:
    """Every pair is kept, even under a repeated key."""
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            if text.count("[") + text.count("{") < 100 or _depth(text) < 100:
                return json.loads(text, object_pairs_hook=lambda pairs: [{key: item} for key, item in pairs])
    return None


def _depth(text: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", text):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    return deepest


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _fields(value: object) -> dict[str, object]:
    """A record's own numbers are no text."""
    fields = {name: getattr(value, name) for name in _text_fields(type(value))}  # type: ignore[arg-type]
    return {name: item for name, item in fields.items() if item and not _is_number(item)}


@cache
def _text_fields(cls: type) -> list[str]:
    annotations: dict[str, object] = {}
    if issubclass(cls, BaseModel):
        annotations = {name: field.annotation for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        annotations = {field.name: field.type for field in dataclasses.fields(cls)}
    own = {name for base, names in _OWN_NAMES.items() if issubclass(cls, base) for name in names}
    return [name for name, annotation in annotations.items() if name not in own and not _is_choice(annotation)]


def _is_choice(annotation: object) -> bool:
    options = [option for option in get_args(annotation) if option is not type(None)]
    return get_origin(annotation) is Literal or (bool(options) and all(map(_is_choice, options)))
