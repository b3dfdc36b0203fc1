"""`mulligan lessons`. Each command imports its Python function when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from mulligan.cli.calling import Json
from mulligan.cli.text import printable

if TYPE_CHECKING:
    from mulligan.pipeline.commands.lessons import Lessons

app = App(
    name="lessons",
    help="List, remove and export the lessons that Reflexion has kept.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
File = Annotated[Path, Parameter(help="The file of lessons.")]
Overwrite = Annotated[bool, Parameter(help="Replace --out if it exists.")]


@app.command(name="list", sort_key=0)
def show(file: File, /, *, about: str = "", json: Json = False) -> None:
    """List the lessons with their ids.

    Parameters
    ----------
    about
        List only the lessons relevant to this text, best first.
    """
    from mulligan.pipeline.commands.lessons import list_lessons

    result = list_lessons(file, about=about)
    _print(result, json, _lines(result) or "No lessons.")


@app.command(sort_key=1)
def remove(file: File, /, *ids: str, json: Json = False) -> None:
    """Remove lessons by id."""
    from mulligan.pipeline.commands.lessons import remove_lessons

    result = remove_lessons(file, *ids)
    _print(result, json, f"Removed:\n{_lines(result)}")


@app.command(sort_key=2)
def export(file: File, /, *, out: Path | None = None, overwrite: Overwrite = False, json: Json = False) -> None:
    """Write the lessons as Markdown, for an agent's instruction file.

    Parameters
    ----------
    out
        The file to write. Without it, the Markdown is printed.
    """
    from mulligan.pipeline.commands.lessons import export_lessons

    result = export_lessons(file, out=out, overwrite=overwrite)
    _print(result, json, f"Wrote {len(result.lessons)} lessons to {out}." if out else result.markdown.rstrip())


@app.command(sort_key=3)
def promote(
    file: File, /, *, out: Path, min_failures: int = 5, overwrite: Overwrite = False, json: Json = False
) -> None:
    """Write the lessons that beat plain retries as skills, for `repair --skills`.

    Parameters
    ----------
    out
        The TOML file to write.
    min_failures
        The fewest failures that a lesson must have been measured on.
    """
    from mulligan.pipeline.commands.lessons import promote_lessons

    result = promote_lessons(file, out=out, min_failures=min_failures, overwrite=overwrite)
    _print(result, json, f"Wrote to {out}:\n{_lines(result)}")


def _lines(result: "Lessons") -> str:
    lines = []
    for lesson in result.lessons:
        lines.append(f"{lesson.id}  {lesson.text}")
        if lift := lesson.lift:
            lines.append(f"{'':10}repaired {lift.with_skill} of {lift.failures}; plain retries {lift.without_skill}")
    return "\n".join(lines)


def _print(result: "Lessons", as_json: bool, text: str) -> None:
    print(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else printable(text))
