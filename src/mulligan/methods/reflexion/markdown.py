"""Lessons as Markdown, for an agent's instruction file."""

import re
from collections.abc import Sequence

from mulligan.methods.reflexion.lessons import Lesson

_ACTIVE = re.compile(
    r"[\\`*\[\]<>&#|~$@]"  # some agents read `@name` as a file to include
    r"|(?<![^\W_])_|_(?![^\W_])"  # inside a word, an underscore does nothing
    r"|:(?=//)|(?<=www)\.",  # bare links
    re.IGNORECASE,
)
_STARTS_A_BLOCK = re.compile(r"^(\d*)([-+=.)])")


def as_markdown(lessons: Sequence[Lesson]) -> str:
    """A model wrote the text, so it is escaped: it can hold no link, image, heading or HTML."""
    return "".join(["# Lessons\n\n", *(f"- {_escape(lesson.text)}\n" for lesson in lessons)])


def _escape(text: str) -> str:
    return _STARTS_A_BLOCK.sub(r"\1\\\2", _ACTIVE.sub(r"\\\g<0>", text))
