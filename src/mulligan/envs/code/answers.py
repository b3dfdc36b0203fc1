"""Finds the solution, and the tests that the agent wrote for it, in a reply that may ramble."""

import ast
import copy
import re
import textwrap
from dataclasses import dataclass

from mulligan.envs.code.syntax import functions, names, parse, try_parse, unparse

_FENCED = re.compile(r"```[ \t]*([\w+-]*)[ \t]*\n(.*?)(?:```[ \t]*$|^[ \t]*```|\Z)", re.S | re.M)
_PYTHON = ("", "py", "python", "python3")
_CODE_START = re.compile(r"(?:def|class|import|from) |@")
_MOST_PROSE_LINES = 100
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Answer:
    source: str
    tests: tuple[str, ...] = ()


def read_answer(reply: str, stub: ast.FunctionDef | None = None) -> Answer:
    """`stub` is the function as the prompt begins it, which a body alone completes."""
    reply = reply.replace("\r\n", "\n")
    fenced = [code for language, code in _FENCED.findall(reply) if language.lower() in _PYTHON]
    # A lone fence can also close code that continued the prompt's own.
    for blocks in (fenced, [reply.partition("```")[0]]):
        try:
            answer = _separate([_statements(block, stub) for block in blocks])
        except RecursionError:
            break
        found = functions(try_parse(answer.source))
        unreadable = [block for block in blocks if "def " in block and not _without_prose(textwrap.dedent(block))]
        if stub.name in found if stub else found:
            return answer
        if unreadable:  # passed on as it is, for its syntax error
            return Answer(_from_first_definition(textwrap.dedent(unreadable[-1])))
        if answer.source:
            return answer
    return Answer("")


def _statements(block: str, stub: ast.FunctionDef | None) -> list[ast.stmt]:
    if stub and not re.search(rf"^\s*def {stub.name}\b", block, re.M) and (completed := _as_body(block, stub)):
        return completed
    return [statement for statement in _without_prose(textwrap.dedent(block)) if not _repeats(statement, stub)]


def _as_body(block: str, stub: ast.FunctionDef) -> list[ast.stmt]:
    # Indented as in the file or after prose, not indented at all, or with only its first line stripped.
    for read, body in (
        (try_parse, textwrap.indent(block, "    ")),
        (_without_prose, block if block.lstrip("\n").startswith((" ", "\t")) else ""),
        (_without_prose, "    " + block),
        (_without_prose, block[found.start() :] if (found := re.search(r"^[ \t]+\S", block, re.M)) else ""),
    ):
        match read(f"def body():\n{body}"):
            case [ast.FunctionDef(body=statements), *rest] if _returns(statements):
                completed = copy.copy(stub)
                last = max(index for index, statement in enumerate(statements) if _returns([statement]))
                checks = [statement for statement in statements[last:] if isinstance(statement, ast.Assert)]
                completed.body = [*stub.body, *(statement for statement in statements if statement not in checks)]
                return [completed, *checks, *rest]
    return []


def _returns(statements: list[ast.stmt]) -> bool:
    own = (statement for statement in statements if not isinstance(statement, _DEFINITIONS))
    return any(isinstance(node, ast.Return | ast.Yield) for statement in own for node in ast.walk(statement))


def _without_prose(block: str) -> list[ast.stmt]:
    """Skips what is not Python at the left margin. An error within a function is the agent's, and stays one."""
    lines = (block if try_parse(block) else _from_first_definition(block)).split("\n")
    for _ in range(_MOST_PROSE_LINES):
        try:
            return parse("\n".join(lines))
        except SyntaxError as error:
            margin = [index for index, line in enumerate(lines) if line[:1].strip()]
            start = max((index for index in margin if index < (error.lineno or 1)), default=None)
            if start is None or lines[start].startswith(("def ", "class ")):
                break
            del lines[start : min((index for index in margin if index > start), default=None)]
    return []


def _from_first_definition(block: str) -> str:
    """Drops the prose before the code, and keeps any assignments."""
    lines = block.split("\n")
    starts = (i for i, line in enumerate(lines) if _CODE_START.match(line) or re.match(r"\w+ = ", line))
    return "\n".join(lines[next(starts, 0) :])


def _repeats(statement: ast.stmt, stub: ast.FunctionDef | None) -> bool:
    """Whether this is only the prompt's signature and docstring again."""
    if not (stub and isinstance(statement, ast.FunctionDef) and statement.name == stub.name):
        return False
    return all(
        isinstance(part, ast.Pass) or (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant))
        for part in statement.body
    )


def _separate(blocks: list[list[ast.stmt]]) -> Answer:
    """Examples of use are left out, since a wrong one must not fail a right solution. A later definition wins."""
    definitions = [statement for block in blocks for statement in block if isinstance(statement, _DEFINITIONS)]
    needed = {name for definition in definitions for name in _globals_of(definition)}
    solution: list[ast.stmt] = []
    tests: list[str] = []
    setup: list[ast.stmt] = []
    for block in blocks:
        last_definition = max((i for i, s in enumerate(block) if s in definitions and not _is_example(s)), default=-1)
        for index, statement in enumerate(block):
            if not _is_example(statement) and (index <= last_definition or _supports(statement, needed)):
                solution.append(statement)
                setup += [statement] if isinstance(statement, _IMPORTS) else []
                continue
            for part in getattr(statement, "body", []) if _holds_examples(statement) else [statement]:
                if isinstance(part, ast.Assign):
                    setup.append(part)
                elif any(isinstance(node, ast.Assert) for node in ast.walk(part)):
                    tests.append(unparse([*setup, part]))
                    setup = []
    return Answer(unparse(solution), tuple(dict.fromkeys(tests)))


def _globals_of(definition: ast.stmt) -> set[str]:
    parameters = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    declared = {name for node in ast.walk(definition) if isinstance(node, ast.Global) for name in node.names}
    return names([definition], ast.Load) - names([definition], ast.Store) - parameters | declared


def _supports(statement: ast.stmt, needed: set[str]) -> bool:
    is_function = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
    return is_function or isinstance(statement, _IMPORTS) or bool(names([statement], ast.Store) & needed)


def _is_example(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert() | ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
            return True
        case ast.Expr(value=ast.Name()) | ast.AnnAssign(value=None):  # prose that happens to parse
            return True
    return _holds_examples(statement)


def _holds_examples(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return True
        case ast.FunctionDef(name=name, args=ast.arguments(args=[])):
            return name.startswith("test")
    return False
