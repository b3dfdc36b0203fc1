"""Errors, named for the boundary that broke."""

import traceback
from pathlib import Path


class MulliganError(Exception):
    """Something the user can fix. The message is one line: the cause, then the fix."""


class DamagedError(MulliganError):
    """Part of a stored run cannot be read."""


class LimitError(MulliganError):
    """A limit on calls, tokens or cost has stopped the command. Nothing is lost, and the same command resumes."""


class ToolError(Exception):
    """Raised by a tool to refuse a call. The agent sees the message."""


class ModelError(Exception):
    """The model gave no reply, even after retries. The episode is unscored."""


class ContextFullError(ModelError):
    """The history no longer fits the model's window."""


class EnvError(Exception):
    """The environment's own code crashed. The episode is unscored."""


class ReplayError(EnvError):
    """Running a logged action again gave another result."""


def describe(error: BaseException) -> str:
    """An exception from the user's code in one line, with the innermost place that is not in a library."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (str(Path(__file__).parents[1]), str(Path(traceback.__file__).parent), "<frozen")
    own = [frame for frame in frames if not frame.filename.startswith(libraries) and "-packages" not in frame.filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"
