"""Coding problems, and the JSON Lines files that hold them."""

import ast
import gzip
import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, ConfigDict, Field, field_validator, model_validator

from mulligan.core import files
from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.envs.code.examples import docstring_tests
from mulligan.envs.code.syntax import functions, names, parse, try_parse, unparse


class Problem(Record):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    id: str = Field(validation_alias=AliasChoices("id", "task_id"))
    prompt: str = Field(min_length=1)
    """Words, or code that ends with the start of the function."""
    tests: str = Field(validation_alias=AliasChoices("tests", "test"))
    visible_tests: list[str] | None = None
    """With None, the examples in the prompt."""
    entry_point: str = ""
    solution: str = Field("", validation_alias=AliasChoices("solution", "canonical_solution"))
    split: Literal["train", "test"]

    @field_validator("tests", mode="before")
    @classmethod
    def _join(cls, tests: object) -> object:
        return "\n".join(map(str, tests)) if isinstance(tests, list) else tests

    @field_validator("visible_tests", mode="before")
    @classmethod
    def _wrap(cls, tests: object) -> object:
        return [tests] if isinstance(tests, str) else tests

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.entry_point and not self.entry_point.isidentifier():
            raise ValueError(f"entry_point is {self.entry_point!r}; give the name of a function")
        _check_imports("prompt", self.context)
        _check_tests("tests", self.tests)
        for test in self.visible_tests or ():
            _check_tests("visible_tests", test)
        if "check" in _never_called(self.tests) and not self.function:
            raise ValueError("the tests define check(candidate); name the function to check in entry_point")
        return self

    @cached_property
    def _code(self) -> list[ast.stmt]:
        code = try_parse(self.prompt) or try_parse(f"{self.prompt}\n    pass")
        return code if functions(code) else []

    @property
    def function(self) -> str:
        """The name of the function to write, where it is known."""
        return self.entry_point or next(reversed(functions(self._code)), "")

    @property
    def stub(self) -> ast.FunctionDef | None:
        return functions(self._code).get(self.function)

    @property
    def context(self) -> str:
        """The prompt's code without the function to write."""
        return unparse([statement for statement in self._code if statement is not self.stub])

    @property
    def hidden_tests(self) -> str:
        return self._with_calls(self.tests)

    @property
    def feedback_tests(self) -> list[str]:
        if self.visible_tests is not None:
            return [self._with_calls(test) for test in self.visible_tests]
        return docstring_tests(self.prompt, self.function) if self.function else []

    @property
    def whole_solution(self) -> str:
        is_body = self.stub and self.solution.lstrip("\r\n").startswith((" ", "\t"))
        return f"{self.prompt.rstrip()}\n{self.solution}" if is_body else self.solution

    def _with_calls(self, tests: str) -> str:
        """Test functions that nothing calls would pass any answer."""
        calls = [f"check({self.function})" if name == "check" else f"{name}()" for name in _never_called(tests)]
        return "\n".join([tests, *calls])


def read_problems(file: Path) -> list[Problem]:
    """A problem that names no split takes turns: the first is for training, the second for testing, and so on."""
    try:
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig") as stream:
            lines = [(number, line) for number, line in enumerate(stream, 1) if line.strip()]
    except (OSError, EOFError) as error:
        raise MulliganError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeDecodeError as error:
        raise MulliganError(f"{file} is not UTF-8; save it in that encoding") from error
    if not lines:
        raise MulliganError(f"{file} is empty; write one JSON object on each line, with a prompt and tests")
    problems = []
    for position, (number, line) in enumerate(lines):
        where = f"{file}, line {number}: "
        fields = {"task_id": f"{file.stem}/{position}", "split": "test" if position % 2 else "train"}
        problems.append(files.parse(Problem, fields | _fields(line, where), where))
    return problems


def _fields(line: str, where: str) -> dict[str, Any]:
    advice = "write one whole JSON object on each line"
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise MulliganError(f"{where}not valid JSON ({error.msg}, column {error.pos + 1}); {advice}") from error
    if not isinstance(fields, dict):
        raise MulliganError(f"{where}not a JSON object; {advice}")
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _check_tests(field: str, tests: str) -> None:
    try:
        nodes = [node for statement in parse(tests) for node in ast.walk(statement)]
    except SyntaxError as error:
        raise ValueError(f"{field} is not valid Python: {error.msg}, on its line {error.lineno}") from error
    if not any(isinstance(node, ast.Assert | ast.Raise) for node in nodes):
        raise ValueError(f"{field} holds no assert, so any answer would pass; write `assert f(1) == 2`")
    _check_imports(field, tests)


def _check_imports(field: str, code: str) -> None:
    nodes = [node for statement in try_parse(code) for node in ast.walk(statement)]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)}
    if missing := sorted(name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names):
        raise ValueError(f"{field} imports {missing[0]}; the sandbox has only the standard library")


def _never_called(tests: str) -> list[str]:
    statements = parse(tests)
    used = names(statements, ast.Load)
    return [name for name in functions(statements) if (name == "check" or name.startswith("test")) and name not in used]
