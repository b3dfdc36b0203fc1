"""Writing a trainer's config. Every string is quoted, so a name from a run is never more than a value."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

_HEADER = "# Written by `mulligan export`. Paths are relative to this folder. Add your own training settings.\n"


def yaml(settings: Mapping[str, Any]) -> str:
    """The keys must be plain words."""
    return _HEADER + "".join(f"{line}\n" for line in _lines(settings))


def omegaconf(settings: Mapping[str, Any]) -> str:
    """OmegaConf runs a `${...}` even inside quotes, and so could be made to read an environment variable."""
    return yaml(_without_interpolation(settings))


def _lines(settings: Mapping[str, Any]) -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield f"{key}:"
            yield from (f"  {line}" for line in _lines(value))
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield f"{key}:"
            for item in value:
                yield from (f"  {' ' if number else '-'} {line}" for number, line in enumerate(_lines(item)))
        else:  # JSON is YAML, except that YAML takes some characters for line breaks and forbids others
            text = json.dumps(value, ensure_ascii=False)
            yield f"{key}: " + "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _without_interpolation(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_interpolation(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    *before, last = value.split("${")
    # A backslash escapes the opening, and those that stand before it must be doubled to stay themselves.
    return "".join(part + "\\" * (len(part) - len(part.rstrip("\\")) + 1) + "${" for part in before) + last
