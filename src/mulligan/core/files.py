"""Reading the files that people write, and writing files that are whole or absent."""

import difflib
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from mulligan.core.errors import MulliganError

RUN_FILE = "run.sqlite"
"""A folder that holds this is a run."""
Schema = TypeVar("Schema", bound=BaseModel)


def read_toml(file: Path, schema: type[Schema]) -> Schema:
    try:
        return parse(schema, tomllib.loads(read_text(file)), where=f"{file}: ")
    except tomllib.TOMLDecodeError as error:
        raise MulliganError(f"{file} is not valid TOML: {error}") from error


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise MulliganError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise MulliganError(f"{file} is not UTF-8; save it in that encoding") from error


def parse(schema: type[Schema], values: dict[str, Any], where: str = "") -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        place = ".".join(str(part + 1) if isinstance(part, int) else part for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1]), _keys_at(schema, problem["loc"][:-1]), n=1)
            advice = f"; did you mean {close[0]}?" if close else "; remove it"
            raise MulliganError(f"{where}unknown setting {place}{advice}") from None
        raise MulliganError(f"{where}{place and place + ': '}{problem['msg'].removeprefix('Value error, ')}") from None


def _keys_at(schema: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for key in location:
        if isinstance(key, str) and key in schema.model_fields:
            annotation = schema.model_fields[key].annotation
            options = (annotation, *get_args(annotation))
            schema = next((o for o in options if isinstance(o, type) and issubclass(o, BaseModel)), schema)
    return list(schema.model_fields)


@contextmanager
def write_whole(file: Path) -> Iterator[TextIO]:
    """The file appears only once all of it is written."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.partial")
    try:
        with draft.open("w", encoding="utf-8", newline="\n") as stream:
            yield stream
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
