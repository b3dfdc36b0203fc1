"""What the Python commands have in common."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from pydantic import BaseModel

from mulligan.core.files import parse
from mulligan.pipeline.options import AgentOptions
from mulligan.pipeline.roles import check_roles

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options", bound=BaseModel)
Result = TypeVar("Result")


def command(
    options: Callable[Keywords, Options],
) -> Callable[[Callable[[Path, Options], Result]], Callable[Concatenate[str | Path, Keywords], Result]]:
    """Turn `stage(run, options)` into `stage(run, **keywords)`, whose keywords are the fields of `options`.

    With `dry_run=True` the stage is not run, and the result is an `Estimate`.
    """
    schema = cast(type[Options], options)

    def decorate(stage: Callable[[Path, Options], Result]) -> Callable[Concatenate[str | Path, Keywords], Result]:
        @functools.wraps(stage)
        def with_keywords(run: str | Path, **keywords: Any) -> Result:
            given = parse(schema, keywords)
            if isinstance(given, AgentOptions):
                check_roles(given, run=Path(run))
                if given.dry_run:
                    from mulligan.pipeline.estimates import estimate  # it imports the stages, which import this

                    return cast(Result, estimate(Path(run), given))
            return stage(Path(run), given)

        run, keyword = inspect.Parameter("run", inspect.Parameter.POSITIONAL_OR_KEYWORD), inspect.Parameter.KEYWORD_ONLY
        fields = [
            inspect.Parameter(name, keyword, default=field.default) for name, field in schema.model_fields.items()
        ]
        with_keywords.__signature__ = inspect.Signature([run, *fields])  # type: ignore[attr-defined]
        return cast(Any, with_keywords)  # type: ignore[no-any-return]

    return decorate


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine from plain code, even in a notebook, whose own event loop is already running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_another_thread(work)
    return asyncio.run(work)


def _in_another_thread(work: Coroutine[Any, Any, Result]) -> Result:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # so that an interrupted cell stops the work
    finally:
        loop.close()
