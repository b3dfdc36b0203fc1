"""Joins a log of requests into conversations. An agent's loop logs each one many times, a turn longer each time."""

from collections.abc import Iterator

from mulligan.core.record import digest
from mulligan.data.importers.log import Log, UnreadableError

OPEN_CONVERSATIONS = 1000
"""How many may be interleaved in a file and still be joined."""


class Exchanges:
    """Holds each request back until a later one carries it on, or until none is likely to."""

    def __init__(self) -> None:
        self._open: dict[str, list[tuple[int, Log]]] = {}
        self._keys: dict[str, str] = {}
        self._count = 0

    def add(self, line: int, log: Log) -> int | None:
        """Gives the line of the request that this one takes the place of, if there is one."""
        earlier = self._chained(log) if log.previous else self._repeated(log)
        key = _prefix_keys(log)[-1]
        self._open.setdefault(key, []).append((line, log))
        self._keys[log.name] = key
        self._count += 1
        return earlier

    def finished(self, keep: int = OPEN_CONVERSATIONS) -> Iterator[tuple[int, Log]]:
        while self._count > keep:
            yield self._take(next(iter(self._open)))

    def _repeated(self, log: Log) -> int | None:
        """A request that has an outcome of its own is a whole episode, whatever follows it."""
        for key in reversed(_prefix_keys(log)[:-1]):
            for position, (_, earlier) in enumerate(self._open.get(key, ())):
                if earlier.passed is None:
                    return self._take(key, position)[0]
        return None

    def _chained(self, log: Log) -> int:
        key = self._keys.get(log.previous, "")
        for position, (_, earlier) in enumerate(self._open.get(key, ())):
            if earlier.name == log.previous:
                log.turns = earlier.turns + [turn for turn in log.turns if turn.role != "system"]
                log.tools, log.task_id = log.tools or earlier.tools, log.task_id or earlier.task_id
                return self._take(key, position)[0]
        raise UnreadableError(f"it follows {log.previous[:60]}, which is no open response above", "missing_history")

    def _take(self, key: str, position: int = 0) -> tuple[int, Log]:
        line, log = self._open[key].pop(position)
        if not self._open[key]:
            del self._open[key]
        self._keys.pop(log.name, None)
        self._count -= 1
        return line, log


def _prefix_keys(log: Log) -> list[str]:
    """Reasoning and the spelling of arguments are left out, since a client may not send them back as they came."""
    keys = [log.task_id]
    for turn in log.turns:
        keys.append(digest(keys[-1], turn.role, turn.content, [(call.id, call.name) for call in turn.calls]))
    return keys
