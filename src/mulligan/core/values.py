"""Tells a task's own values, such as ids and amounts, from the words around them."""

import re
from collections.abc import Iterator

from mulligan.core.record import as_text

_VALUE = re.compile(r"""[#$]?[\w.@-]*[\d@][\w.@-]*\w|\d|"[^"]*"|(?<!\w)'[^']*'""")


def leaves(value: object) -> Iterator[str]:
    """The scalars in a JSON value, as text."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield as_text(value)


def mentions(text: str, value: str) -> bool:
    return bool(value) and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE) is not None


def error_kind(result: str) -> str:
    """An error without its values, so that errors of one kind read the same."""
    line = result.removeprefix("Error: ").strip().partition("\n")[0][:120]
    if line.startswith("{"):  # quotes are its syntax, and mark no value
        line = line.replace('"', "")
    return _VALUE.sub("…", line)
