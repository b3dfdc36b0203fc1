"""Several processes that train one model. The main rank holds the run, and sends the others their work.

In a single process, each function here does the obvious thing. A rank that fails sends nothing: it exits, which
closes its connections and has the launcher stop the others.
"""

import atexit
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from accelerate import PartialState
from tqdm.auto import tqdm

from mulligan.core.errors import MulliganError
from mulligan.core.launch import launched_with_others
from mulligan.core.progress import progress

Value = TypeVar("Value")

# The others wait while the main rank tokenizes or saves, which can outlast the timeout of the GPUs' own group.
PATIENCE = timedelta(days=1)
_messages: dist.ProcessGroup | None = None


@dataclass(frozen=True)
class _Order:
    work: Callable[[], object]


def together(lead: Callable[[], Value]) -> Value:
    """The main rank runs `lead`, while the others do what it `order`s. Every rank gets the result."""
    if not launched_with_others():
        return lead()
    _join()
    atexit.unregister(dist.destroy_process_group)  # after an error, it could wait for ranks that are in mid-step
    while isinstance(result := from_main(lead), _Order):
        result.work()
    atexit.register(dist.destroy_process_group)
    return result


def order(work: Callable[[], object]) -> None:
    """Start `work` on the other ranks. The main rank must then do the same work."""
    from_main(lambda: _Order(work))


def count() -> int:
    return 1 if _messages is None else dist.get_world_size()


def index() -> int:
    return 0 if _messages is None else dist.get_rank()


def from_main(work: Callable[[], Value]) -> Value:
    """Only the main rank does the work. The others wait for its result."""
    if _messages is None:
        return work()
    box = [work() if index() == 0 else None]
    _exchange(dist.broadcast_object_list, box, 0)
    return cast(Value, box[0])


def gathered(value: Value) -> list[Value]:
    """Each rank's value, on every rank."""
    values = [value] * count()
    if _messages is not None:
        _exchange(dist.all_gather_object, values, value)
    return values


def main_progress(description: str, total: int, *, unit: str, done: int = 0) -> "tqdm[Any]":
    bar = progress(description, total, unit=unit, done=done)
    if index():
        bar.close()
    return bar


def _join() -> None:
    global _messages
    if _messages is None:
        # Otherwise transformers leaves the other ranks' weights empty, for its own trainer to fill.
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
        PartialState(cpu=not torch.cuda.is_available())
        _messages = dist.new_group(backend="gloo", timeout=PATIENCE)
        if index():
            logging.getLogger("mulligan").setLevel(logging.ERROR)


def _exchange(collective: Callable[..., object], *arguments: object) -> None:
    try:
        collective(*arguments, group=_messages)
    except RuntimeError as error:
        raise MulliganError(f"rank {index()} has lost another rank; see that one's error") from error
