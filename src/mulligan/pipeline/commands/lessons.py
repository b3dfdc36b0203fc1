"""The `lessons` commands: list, remove, export as Markdown, and turn into skills."""

from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import write_whole
from mulligan.core.record import Record
from mulligan.core.skills import Lift, write_skills
from mulligan.methods.reflexion.lesson_file import LessonFile
from mulligan.methods.reflexion.lessons import Lesson, most_relevant
from mulligan.methods.reflexion.markdown import as_markdown
from mulligan.pipeline.prompts import open_lessons


class ListedLesson(Record):
    id: str
    text: str
    tasks: int
    """How many tasks taught it."""
    lift: Lift | None


class Lessons(Record):
    lessons: list[ListedLesson]
    out: Path | None = None
    """The file that they were written to."""


class ExportedLessons(Lessons):
    markdown: str


def list_lessons(file: str | Path, *, about: str = "") -> Lessons:
    """Every lesson, oldest first, or those relevant to `about`, best first."""
    lessons = open_lessons(file).read()
    return Lessons(lessons=_listed(most_relevant(lessons, about, len(lessons)) if about else lessons))


def remove_lessons(file: str | Path, *ids: str) -> Lessons:
    """Remove these lessons, for good. If one id is unknown, none is removed."""
    if not ids:
        raise MulliganError("no lesson was named; give ids from `mulligan lessons list`")
    return Lessons(lessons=_listed(open_lessons(file).remove(ids)))


def export_lessons(file: str | Path, *, out: str | Path | None = None, overwrite: bool = False) -> ExportedLessons:
    """The lessons as Markdown, which is written to `out` if that is given."""
    source = open_lessons(file)
    lessons = source.read()
    markdown, target = as_markdown(lessons), None
    if out is not None:
        with write_whole(target := _target(source, out, overwrite)) as stream:
            stream.write(markdown)
    return ExportedLessons(lessons=_listed(lessons), out=target, markdown=markdown)


def promote_lessons(file: str | Path, *, out: str | Path, min_failures: int = 5, overwrite: bool = False) -> Lessons:
    """Write a skills file of the lessons that beat plain retries, over at least `min_failures` failures."""
    source = open_lessons(file)
    proven = [
        lesson for lesson in source.read() if lesson.helps and lesson.lift and lesson.lift.failures >= min_failures
    ]
    if not proven:
        raise MulliganError(
            f"no lesson has beaten plain retries over {min_failures} or more failures; "
            f"measure them with `mulligan reflect RUN --split train --lessons {file} --measure-lessons`"
        )
    write_skills(target := _target(source, out, overwrite), [lesson.as_skill() for lesson in proven])
    return Lessons(lessons=_listed(proven), out=target)


def _target(source: LessonFile, out: str | Path, overwrite: bool) -> Path:
    target = Path(out).expanduser().resolve()
    if target.is_dir():
        raise MulliganError(f"{out} is a folder; name a file for --out")
    if target.exists() and target.samefile(source.file):
        raise MulliganError(f"{out} is the file of lessons itself; name another for --out")
    if target.exists() and not overwrite:
        raise MulliganError(f"{out} exists; pass --overwrite to replace it")
    return target


def _listed(lessons: list[Lesson]) -> list[ListedLesson]:
    return [ListedLesson(id=each.id, text=each.text, tasks=len(each.tasks), lift=each.lift) for each in lessons]
