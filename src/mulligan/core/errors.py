"""Errors, named for the boundary that broke."""


class MulliganError(Exception):
    """Something the user can fix. The message is one line: the cause, then the fix."""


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
