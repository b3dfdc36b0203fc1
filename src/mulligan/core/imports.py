"""Importing the code that a user names on the command line."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from mulligan.core.errors import MulliganError, describe
from mulligan.core.record import digest


def import_object(address: str) -> Any:
    """From `file.py:name` or `module:name`."""
    where, _, name = address.rpartition(":")
    with users_code(f"importing {where}"):
        if where.endswith(".py"):
            module = _import_file(Path(where))
        else:
            _make_importable(Path.cwd())
            module = importlib.import_module(where)
    if not hasattr(module, name):
        raise MulliganError(f"{where} has no {name}; check the name after the colon")
    return getattr(module, name)


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        raise MulliganError(f"there is no file {file}; check the path")
    _make_importable(file.resolve().parent)
    module = ModuleType(f"_users_{digest(file.resolve())}")
    module.__file__ = str(file.resolve())
    sys.modules[module.__name__] = module
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    exec(compile(file.read_bytes(), module.__file__, "exec"), vars(module))
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def source_digest(thing: Any) -> str:
    """Of the file that holds a class or function, or in a notebook of its compiled code."""
    if file := getattr(sys.modules.get(thing.__module__), "__file__", None):
        return digest(Path(file).read_bytes().hex())
    codes = [member.__code__ for member in (thing, *vars(thing).values()) if inspect.isfunction(member)]
    constants = [repr(value) for code in codes for value in code.co_consts if isinstance(value, str | int | float)]
    return digest(thing.__doc__, constants, [(code.co_code.hex(), code.co_names) for code in codes])


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except MulliganError:
        raise
    except Exception as error:
        raise MulliganError(f"{doing} failed: {describe(error)}") from error
