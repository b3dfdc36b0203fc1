"""Names the places where two values differ."""

import json
from collections.abc import Iterator
from contextlib import suppress

Changes = dict[str, str]
"""How each field differs, by its path."""
_MOST_NAMED = 3


def changes(before: object, after: object, root: str) -> Changes:
    """Text that holds JSON is compared as JSON."""
    return dict(_differences(_parsed(before), _parsed(after), root))


def named(found: Changes) -> str:
    return ", ".join(f"{field} {change}" for field, change in list(found.items())[:_MOST_NAMED])


def _parsed(value: object) -> object:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _differences(before: object, after: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key in before and key in after:
                yield from _differences(before[key], after[key], f"{path}.{key}")
            else:
                yield f"{path}.{key}", "is gone" if key in before else "is new"
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif (was := repr(before)) != (now := repr(after)) and before != after:
        alike = next((index for index, letter in enumerate(was) if letter != now[index : index + 1]), len(was))
        start = max(alike - 30, 0)
        yield path, f"was {_excerpt(was, start)} and is {_excerpt(now, start)}"


def _excerpt(text: str, start: int) -> str:
    return "…" * (start > 0) + text[start : start + 70] + "…" * (len(text) > start + 70)
