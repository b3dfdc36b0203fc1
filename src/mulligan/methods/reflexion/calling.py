"""Calling a user's sync or async functions, from plain code, a notebook or a coroutine."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

from mulligan.core.errors import MulliganError

Result = TypeVar("Result")
Call = Callable[..., Awaitable[Any]]
"""`await call(function, *arguments)`."""


async def call_concurrently(function: Callable[..., Any], *arguments: object) -> Any:
    """A plain function runs in a thread, so that it stalls no other task."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await asyncio.to_thread(function, *arguments)
    return await result if inspect.isawaitable(result) else result


async def call_blocking(function: Callable[..., Any], *arguments: object) -> Any:
    """Never suspends. A plain function runs in the caller's thread, where its connections and signals work."""
    result = function(*arguments)
    if not inspect.isawaitable(result):
        return result

    async def wait() -> Any:
        return await result

    future = asyncio.run_coroutine_threadsafe(wait(), _background_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # so that an interrupt stops the work


def finish(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that waits only on `call_blocking`. It needs no event loop, so a notebook's is no obstacle."""
    try:
        work.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    raise AssertionError("the coroutine waited on an event loop")


def count_arguments(function: Callable[..., Any], role: str, forms: str) -> int:
    """How many a function needs: one or two."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return 1
    except TypeError:
        raise MulliganError(f"the {role} is not a function; give one that takes {forms}") from None
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    needed = sum(each.kind in positional and each.default is each.empty for each in parameters)
    if needed > 2 or not parameters:
        raise MulliganError(f"the {role} needs {needed} arguments; it must take {forms}")
    return max(needed, 1)


@cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for the life of the process, since an async client belongs to the loop that first used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"mulligan-reflexion-{process}", daemon=True).start()
    return loop
