"""A replay can draw other random ids than the log shows. The agent goes on with the log's, and they are translated."""

import re
from dataclasses import dataclass, field
from typing import Any

_TOKEN = re.compile(r"\w[\w-]*")
_SHORTEST_ID = 6  # a shorter token, such as a part of a clock, could be confused with an ordinary value


@dataclass
class Aliases:
    live: dict[str, str] = field(default_factory=dict)
    """By logged id."""

    def learn(self, logged: str, live: str) -> None:
        """From two results that `normalize` calls the same."""
        old, new = _TOKEN.findall(logged), _TOKEN.findall(live)
        if len(old) == len(new):
            self.live |= {
                was: now for was, now in zip(old, new, strict=True) if was != now and len(was) >= _SHORTEST_ID
            }

    def to_live(self, value: Any) -> Any:
        return _renamed(value, self.live) if self.live else value

    def to_logged(self, text: str) -> str:
        return str(_renamed(text, {now: was for was, now in self.live.items()})) if self.live else text


def _renamed(value: Any, names: dict[str, str]) -> Any:
    match value:
        case str():
            return _TOKEN.sub(lambda token: names.get(token[0], token[0]), value)
        case int() if names.get(str(value), "").isdecimal():
            return int(names[str(value)])
        case list():
            return [_renamed(item, names) for item in value]
        case dict():
            return {_renamed(key, names): _renamed(item, names) for key, item in value.items()}
    return value
