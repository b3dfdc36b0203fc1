"""Which tree a request belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mulligan.core.model import Request
from mulligan.core.record import digest
from mulligan.core.tasks import Task

_task: ContextVar[str] = ContextVar("task", default="")


@contextmanager
def working_on(task: Task) -> Iterator[None]:
    """Messages cannot tell: where a simulated user speaks first, every task opens with the same words."""
    token = _task.set(task.fingerprint)
    try:
        yield
    finally:
        _task.reset(token)


def tree_of(request: Request) -> str:
    """Its task. Outside an episode, as for a critic, its opening up to the first words of a user."""
    history = request.history
    first = next((index for index, message in enumerate(history) if message.role == "user"), 0)
    return _task.get() or digest([message.content for message in history[: first + 1]])
