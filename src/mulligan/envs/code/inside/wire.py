"""Carries plain data between the tests and the code. A value is rebuilt from its content, so no behaviour crosses."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

_OPEN_FILES = 64
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_BUILDERS: dict[str, Callable[[list[Any]], object]] = {
    **_COLLECTIONS,
    "dict": dict,
    "bytes": bytes,
    "iterator": iter,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
}


class NotPlainError(Exception):
    """A value is more than data. The message is the name of its type."""


class Channel:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming = open(incoming, "rb")  # noqa: SIM115
        self._outgoing = open(outgoing, "wb")  # noqa: SIM115

    def send(self, *message: object) -> None:
        self._outgoing.write(dumps(*message))
        self._outgoing.flush()

    def receive(self) -> Any:
        if not (line := self._incoming.readline()):
            raise EOFError
        return loads(line)


def dumps(*message: object) -> bytes:
    return json.dumps(_encode(message)).encode() + b"\n"


def loads(line: bytes) -> Any:
    return _decode(json.loads(line))


def confine() -> list[int]:
    """Take on the limits that the command line starts with, for good, and return the descriptors that follow."""
    import resource  # absent on Windows, where this module must still load for the refusal to be shown

    seconds, memory, *descriptors = map(int, sys.argv[1:])
    for limit, value in (
        (resource.RLIMIT_CPU, seconds),
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_NOFILE, _OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(limit, (value, value))
    sys.set_int_max_str_digits(0)
    return descriptors


def seed_if_random(*sources: str) -> None:
    """A replay must reach the same verdict."""
    if any("random" in source for source in sources):  # the import is slow beside the rest of the start
        import random

        random.seed(0)


def _encode(value: Any) -> object:
    if value is None or isinstance(value, int | float | str):
        return value
    kind, items = _take_apart(value)
    return [kind, *map(_encode, items)]


def _take_apart(value: Any) -> tuple[str, Any]:
    for name, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return name, value
    match value:
        case dict():
            return "dict", value.items()
        case bytes() | bytearray():
            return "bytes", value
        case complex():
            return "complex", (value.real, value.imag)
        case range():
            return "range", (value.start, value.stop, value.step)
        case Iterator():
            return "iterator", value
    raise NotPlainError(type(value).__name__)


def _decode(data: Any) -> object:
    if not isinstance(data, list):
        return data
    kind, *items = data
    return _BUILDERS[kind]([_decode(item) for item in items])
