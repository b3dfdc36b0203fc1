"""Loads the agent's code and answers calls to its functions. Nothing that this process says is trusted."""

import os
import sys
from types import ModuleType

from mulligan.envs.code.inside.wire import Channel, NotPlainError, confine, seed_if_random

_FILE = "<answer>"


def main() -> None:
    checker = Channel(*confine())
    checker.send("ready")
    context, source = checker.receive()
    seed_if_random(source)
    sys.modules["answer"] = module = ModuleType("answer")
    names = vars(module)
    try:
        exec(context, names)
        exec(compile(source, _FILE, "exec"), names)
        checker.send("loaded", [name for name, value in names.items() if callable(value)])
    except Exception as error:
        checker.send("unfit", f"The code does not load: {_describe(error, source)}")
    while True:
        try:
            name, arguments, keywords = checker.receive()
        except EOFError:
            os._exit(0)
        try:
            result = names[name](*arguments, **keywords)
            sys.stdout.flush()
            checker.send("returned", result, [a if isinstance(a, list | dict | set) else None for a in arguments])
        except NotPlainError as error:
            checker.send("unfit", f"{name} gave an object of type {error}; only plain data can be tested.")
        except Exception as error:
            built_in = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            checker.send("raised", built_in.__name__, str(error), _describe(error, source))


def _describe(error: Exception, source: str) -> str:
    """The error with the text of its line, since line numbers do not survive extraction."""
    message, number, step = str(error), None, error.__traceback__
    while step:
        number = step.tb_lineno if step.tb_frame.f_code.co_filename == _FILE else number
        step = step.tb_next
    if isinstance(error, SyntaxError) and error.filename == _FILE:
        message, number = error.msg, error.lineno
    line = "".join(source.split("\n")[number - 1 : number]).strip() if number else ""
    return type(error).__name__ + (message and f": {message}") + (line and f", at `{line}`")
