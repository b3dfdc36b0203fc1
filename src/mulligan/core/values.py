"""Tells a task's own values, such as ids and amounts, from the words around them."""

import json
import re
from collections.abc import Iterator

from mulligan.core.record import as_text

_VALUE = re.compile(r"""[#$]?[\w.@-]*[\d@][\w.@-]*\w|\d|"[^"]*"|(?<!\w)'[^']*'""")
_NAME = re.compile(r"""(?<=[\w,:] )([A-Z]\w+)|["'`](\w+)["'`]""")


def leaves(value: object) -> Iterator[str]:
    """The scalars in a JSON value, as text."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield as_text(value)


def mentions(text: str, value: str) -> bool:
    return bool(value) and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE) is not None


def names_in(text: str) -> set[str]:
    """Words that are capitalised in mid-sentence, or quoted on their own."""
    return {word for match in _NAME.findall(text) for word in match if word}


def values_in(text: str) -> set[str]:
    """The ids, figures and names in a text, and the values of one that is JSON."""
    values = names_in(text) | {word for word in re.findall(r"\w+", text) if any(map(str.isdigit, word))}
    try:
        return values - set(re.findall(r'"(\w+)":', text)) | set(leaves(json.loads(text))) - {"true", "false", "null"}
    except (ValueError, RecursionError):
        return values | ({text} if text.istitle() and text.replace(" ", "").isalpha() else set())


def error_kind(result: str) -> str:
    """An error without its values, so that errors of one kind read the same."""
    line = result.removeprefix("Error: ").strip().partition("\n")[0][:120]
    if line.startswith("{"):  # quotes are its syntax, and mark no value
        line = line.replace('"', "")
    return _VALUE.sub("…", line)
