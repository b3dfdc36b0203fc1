"""Importing the code that a user names on the command line."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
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
    file = Path(getattr(sys.modules.get(thing.__module__), "__file__", None) or "")
    if file.is_file():
        return digest(file.read_bytes().hex())
    members = [thing] if inspect.isfunction(thing) else [v for k, v in vars(thing).items() if not k.startswith("_abc")]
    return digest([_compiled(member) for member in members])


def _compiled(value: object) -> object:
    """Code and plain constants, in a form without addresses."""
    value = getattr(getattr(value, "__func__", value), "__code__", value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _compiled(value.co_consts)]
    if isinstance(value, tuple | list | dict):
        return [_compiled(item) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, frozenset | set):
        return sorted(map(repr, value))
    return repr(value) if isinstance(value, str | int | float) else type(value).__name__


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    try:
        yield
    except MulliganError:
        raise
    except Exception as error:
        raise MulliganError(f"{doing} failed: {describe(error)}") from error
