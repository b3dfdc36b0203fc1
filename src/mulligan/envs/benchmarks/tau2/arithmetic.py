"""tau2's `calculate` tool, without the `eval` that it hands the model's text to."""

import ast
import math
import operator
from collections.abc import Callable

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,  # it overflows at once, where a power of integers can take hours
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def calculate(expression: str) -> str:
    if set(expression) - set("0123456789+-*/(). "):
        raise ValueError("Invalid characters in expression")
    return str(round(float(_value(ast.parse(expression.strip(), "<string>", "eval").body)), 2))


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, operation, right):
            return _OPERATORS[type(operation)](_value(left), _value(right))
    raise ValueError("Invalid expression")
