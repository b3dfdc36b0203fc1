"""What the commands have in common: each calls the Python function of its name, and shows the result."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import BaseModel

import mulligan
from mulligan.core.launch import is_follower, require_one_process

Run = Annotated[Path, Parameter(help="The run's folder.")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Flat = Parameter(name="*")


def keywords_of(given: BaseModel | None) -> dict[str, Any]:
    return {name: getattr(given, name) for name in given.model_fields_set} if given else {}


def do(function: str, as_json: bool, *arguments: object, **keywords: object) -> Any:
    if function != "train":
        require_one_process("this command")
    with redirect_stdout(sys.stderr):  # whatever an environment prints must not spoil the JSON
        result = getattr(mulligan, function)(*arguments, **keywords)
    if is_follower():
        return result
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from mulligan.cli.display import display

        display(result)
    if code := getattr(result, "exit_code", 0):
        sys.exit(code)
    return result
