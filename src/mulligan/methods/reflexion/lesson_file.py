"""The file of lessons: JSON Lines under a header, which a person can read, edit and keep in version control."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse, write_whole
from mulligan.core.record import Record
from mulligan.core.skills import Lift
from mulligan.methods.reflexion.lessons import Lesson

FORMAT_VERSION = 1
_FORMAT = "mulligan-lessons"
_SOURCES_KEPT = 50
_REMOVALS_KEPT = 1000


class _Header(Record):
    format: str
    version: int
    removed: tuple[str, ...] = ()
    """The ids of lessons that a person removed, so that resuming a job does not bring them back."""


@dataclass
class _Contents:
    lessons: list[Lesson] = field(default_factory=list)
    """Oldest first."""
    removed: tuple[str, ...] = ()


class LessonFile:
    def __init__(self, file: str | Path) -> None:
        self.file = Path(file).expanduser().resolve()  # a link must stay a link when the file is replaced

    def read(self) -> list[Lesson]:
        """A missing or empty file has none."""
        return self._read().lessons

    def add(self, lesson: Lesson, limit: int) -> None:
        """A full file first drops what has no measured lift, then what fewest tasks taught, then the oldest."""
        with self._editing() as contents:
            lessons = contents.lessons
            if twin := next(filter(lesson.says_the_same_as, lessons), None):
                tasks = tuple(dict.fromkeys(twin.tasks + lesson.tasks))[:_SOURCES_KEPT]
                lessons[lessons.index(twin)] = twin.model_copy(update={"tasks": tasks})
            elif lesson.id not in contents.removed:
                while len(lessons) >= limit:
                    lessons.remove(min(lessons, key=lambda old: (old.helps, len(old.tasks) or _SOURCES_KEPT)))
                lessons.append(lesson)

    def remove(self, ids: Collection[str]) -> list[Lesson]:
        with self._editing() as contents:
            gone = [lesson for lesson in contents.lessons if lesson.id in ids]
            if unknown := sorted(set(ids) - {lesson.id for lesson in gone}):
                raise MulliganError(f"{self.file} has no lesson {unknown[0]}; `mulligan lessons list` shows the ids")
            contents.lessons = [lesson for lesson in contents.lessons if lesson not in gone]
            contents.removed = (*contents.removed, *(lesson.id for lesson in gone))[-_REMOVALS_KEPT:]
        return gone

    def record_lifts(self, lifts: Mapping[str, Lift]) -> None:
        with self._editing() as contents:
            contents.lessons = [
                old.model_copy(update={"lift": lifts.get(old.id, old.lift)}) for old in contents.lessons
            ]

    @contextmanager
    def _editing(self) -> Iterator[_Contents]:
        """The lock keeps two writers from losing each other's lessons. Readers need none: writes are whole."""
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.file.with_name(f".{self.file.name}.lock")):
                contents = self._read()
                before = _Contents(list(contents.lessons), contents.removed)
                yield contents
                if contents != before:
                    self._write(contents)
        except OSError as error:
            raise MulliganError(f"cannot write {self.file}: {error.strerror}") from error

    def _write(self, contents: _Contents) -> None:
        header = _Header(format=_FORMAT, version=FORMAT_VERSION, removed=contents.removed)
        with write_whole(self.file) as stream:
            if self.file.exists():
                Path(stream.name).chmod(self.file.stat().st_mode)
            stream.writelines(f"{record.to_json()}\n" for record in (header, *contents.lessons))

    def _read(self) -> _Contents:
        lines = [(number, line) for number, line in enumerate(self._text().split("\n"), 1) if line.strip()]
        if not lines:
            return _Contents()
        header = _object(lines[0][1]) or {}
        if header.get("format") != _FORMAT:
            raise MulliganError(f"{self.file} is not a file of lessons; name another, or one that does not exist yet")
        if isinstance(version := header.get("version"), int) and version > FORMAT_VERSION:
            raise MulliganError(f"{self.file} is in lesson format {version}, from a newer Mulligan; upgrade to open it")
        contents = _Contents(removed=parse(_Header, header, f"{self.file}: ").removed)
        for number, line in lines[1:]:
            if (values := _object(line)) is None:
                raise MulliganError(f"{self.file}, line {number}, is not a JSON object; mend or delete that line")
            contents.lessons.append(parse(Lesson, values, f"{self.file}, line {number}: "))
        return contents

    def _text(self) -> str:
        try:
            raw = self.file.read_bytes()
            return raw.decode(json.detect_encoding(raw))  # editors on Windows add a byte-order mark, or save UTF-16
        except FileNotFoundError:
            return ""
        except OSError as error:
            raise MulliganError(f"cannot read {self.file}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise MulliganError(f"{self.file} is not UTF-8; save it in that encoding") from error


def _object(line: str) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
