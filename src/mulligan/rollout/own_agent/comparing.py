"""Whether a loop did the same as before."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from os.path import commonprefix

from mulligan.core.contexts import Context
from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.record import as_text, digest

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?)"
)
_VOLATILE = re.compile(
    r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b"  # a UUID
    r"|(?<!\d)\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?|\b1\d{9}(?:\d{3}|\.\d+)?\b"  # a time, or Unix time
    r"|\b\d{4}[-/]\d\d[-/]\d\d|\b\d{1,2}[/.]\d{1,2}[/.]\d{4}\b"
    rf"|\b(?:\d{{1,2}} {_MONTH}|{_MONTH} +\d{{1,2}})\b(?:,? \d{{4}})?"
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day)\b"
)


def without_clocks(text: str) -> str:
    """Dates, times and UUIDs differ from one run of a loop to the next, and are no divergence."""
    return _VOLATILE.sub("…", text)


def request_key(context: Context) -> str:
    return digest([_text(message) for message in context.messages], context.tools)


def difference(was: Context, now: Context) -> str | None:
    if was.tools != now.tools:
        return "offers other tools"
    for place, (old, new) in enumerate(zip_longest(map(_text, was.messages), map(_text, now.messages), fillvalue="")):
        if old != new:
            start = max(len(commonprefix([old, new])) - 30, 0)  # noqa: RUF071
            return f"has {new[start : start + 90]!r} in place of {old[start : start + 90]!r}, in its message {place}"
    return None


def carries_out(asked: ToolCall, made: ToolCall, tools: Sequence[ToolSpec]) -> bool:
    """Whether a loop's call is the model's, as a framework passes it on: with defaults filled in, or "2" as 2."""
    schemas: dict[str, object] = next(
        (tool.parameters.get("properties", {}) for tool in tools if tool.name == made.name), {}
    )
    defaults = {name: schema.get("default") for name, schema in schemas.items() if isinstance(schema, dict)}
    one, other = defaults | asked.arguments, defaults | made.arguments
    if asked.name != made.name or one.keys() != other.keys():
        return False
    return all(one[name] == other[name] or as_text(one[name]) == as_text(other[name]) for name in one)


def _text(message: Message) -> str:
    return without_clocks(" ".join([f"{message.role}:", message.content, *map(str, message.tool_calls)]))
