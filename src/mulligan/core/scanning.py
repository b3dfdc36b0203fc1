"""Reads JSON from a file of any size, one value at a time."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from mulligan.core.errors import MulliganError

MAX_VALUE_LENGTH = 64 << 20
CHUNK_SIZE = 1 << 20
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")  # joining files leaves their byte-order marks between records
_LONGEST_TOKEN = 16
_decode = json.JSONDecoder().raw_decode


class Scanner:
    """A cursor in JSON text. The caller either takes the next value whole, or steps inside it."""

    def __init__(self, file: Path, stream: BinaryIO, on_read: Callable[[int], object]) -> None:
        self.line = 1
        self._file, self._stream, self._on_read = file, stream, on_read
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._position = "", 0

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space is not None
            self._advance(space.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._position)
            except json.JSONDecodeError as error:
                if (self._near_end(error.pos) or error.msg.startswith("Unterminated")) and self._read_more():
                    continue
                self._advance(error.pos)
                raise self._invalid(error.msg.removesuffix(" at").removesuffix(" starting").lower()) from None
            except RecursionError:
                raise self._error("the JSON is nested too deeply; remove that record") from None
            except ValueError:
                raise self._error("a number has thousands of digits; remove that record") from None
            if not (self._near_end(end) and self._read_more()):  # a number may go on in the next chunk
                self._advance(end)
                return value

    def elements(self) -> Iterator[None]:
        """Stops at each element of the array that comes next, for the caller to take."""
        return self._members("[", "]")

    def names(self) -> Iterator[str]:
        """Stops at each value of the object that comes next, for the caller to take."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._invalid("expecting a name in double quotes")
            key = self.value()
            self._take(":")
            yield key

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            self.peek()
            yield
            if self._take("," + closing) == closing:
                return

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise self._invalid(f"expecting {' or '.join(map(repr, expected))}")
        self._position += 1
        return found

    def _near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        rest = self._text[self._position :]
        if len(rest) > MAX_VALUE_LENGTH:
            raise self._error(f"one value is over {MAX_VALUE_LENGTH >> 20} MB; write one record a line")
        chunk = self._stream.read(max(CHUNK_SIZE, len(rest)))  # doubling keeps the retries of a long value linear
        self._on_read(len(chunk))
        try:
            text = self._decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            self.line += rest.count("\n") + error.object.count(b"\n", 0, error.start)
            raise self._error("the text is not UTF-8; save it in that encoding") from None
        if chunk:
            self._text, self._position = rest + text, 0
        return bool(chunk)

    def _invalid(self, cause: str) -> MulliganError:
        cause = cause if self._position < len(self._text) else "the file ends too soon"
        return self._error(f"not valid JSON ({cause}); mend it, then run the same command")

    def _error(self, problem: str) -> MulliganError:
        return MulliganError(f"{self._file}, line {self.line}: {problem}")
