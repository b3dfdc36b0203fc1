"""Turns the examples in a docstring into asserts."""

import ast
import re
from collections.abc import Iterator

from mulligan.envs.code.syntax import try_parse

_ARROW = re.compile(r"\s*(?:#\s*)?(?:==?>|->|➞|==?|returns|should return)\s*")


def docstring_tests(prompt: str, function: str) -> list[str]:
    """Reads doctests, and lines such as `f(1) ==> 2`. Only an example whose values are literals is taken."""
    lines = [line.strip() for line in prompt.splitlines()]
    tests = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        for call, rest in _calls(line, function):
            if arrow := _ARROW.match(rest):
                expected = rest[arrow.end() :]
            else:
                expected = following if line.startswith(">>>") and not rest.partition("#")[0].strip() else ""
            if value := _literal(expected):
                tests.append(f"assert {call} == {value}")
    return list(dict.fromkeys(tests))


def _calls(line: str, function: str) -> Iterator[tuple[str, str]]:
    """A call that opens the line, but for a bullet or a word, with what follows it."""
    if start := re.match(rf"(?:>>>|[*-]|[Ff]or|assert)?\s*(?={re.escape(function)}\()", line):
        for end in (index + 1 for index, character in enumerate(line) if character == ")"):
            match try_parse(line[start.end() : end]):
                case [ast.Expr(value=ast.Call(func=ast.Name()) as call)]:
                    values = [*call.args, *(keyword.value for keyword in call.keywords)]
                    if all(_literal(ast.unparse(value)) for value in values):
                        yield ast.unparse(call), line[end:]


def _literal(text: str) -> str:
    text = text.removesuffix(".")
    match try_parse({"true": "True", "false": "False"}.get(text, text)):
        case [ast.Expr(value=value)]:
            try:
                ast.literal_eval(value)
            except (ValueError, TypeError):
                return ""
            return ast.unparse(value)
    return ""
