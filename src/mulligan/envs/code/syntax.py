"""Reading Python without running it."""

import ast
import warnings


def parse(source: str) -> list[ast.stmt]:
    """Raises only `SyntaxError`, and warns of nothing, whatever the text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


def try_parse(source: str) -> list[ast.stmt]:
    try:
        return parse(source)
    except SyntaxError:
        return []


def unparse(statements: list[ast.stmt]) -> str:
    return "\n".join(map(ast.unparse, statements))


def functions(statements: list[ast.stmt]) -> dict[str, ast.FunctionDef]:
    return {statement.name: statement for statement in statements if isinstance(statement, ast.FunctionDef)}


def names(statements: list[ast.stmt], use: type[ast.expr_context]) -> set[str]:
    """The names that are read (`ast.Load`) or bound (`ast.Store`)."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}
