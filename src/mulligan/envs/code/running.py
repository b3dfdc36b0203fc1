"""Runs code against tests: the code in one sandbox, the tests in another, and only plain data between them."""

import asyncio
import os
import selectors
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.record import storable
from mulligan.envs.code.inside.wire import dumps, loads
from mulligan.envs.code.sandbox import INSTALL, MEGABYTE, Limits, find_bubblewrap, in_memory, sandboxed

# One run for each core, whichever event loop asks. A run's clock starts when its turn comes.
_TURNS = ThreadPoolExecutor(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1)
_OUT_OF_CPU_TIME = 137  # how bubblewrap reports the SIGKILL that the kernel sends


@dataclass(frozen=True)
class Program:
    source: str
    entry_point: str = ""
    context: str = ""
    """The problem's own imports and helpers. The code and the tests each get a copy."""


@dataclass(frozen=True)
class Report:
    failures: Sequence[str]
    """For each test that ran to its end, why it failed, or nothing."""
    stopped: str = ""
    """Why the run ended early, if it did."""
    calls: int = 0

    @property
    def passed(self) -> bool:
        return not self.stopped and not any(self.failures)


async def run_tests(program: Program, tests: Sequence[str], limits: Limits) -> Report:
    """Raises `EnvError` if a sandbox does not start, which is no fault of the code."""
    return await asyncio.wrap_future(_TURNS.submit(_run, program, tests, limits))


@cache
def require_sandbox() -> None:
    find_bubblewrap()
    try:
        _run(Program("def works(): pass"), [], Limits())
    except (EnvError, OSError) as error:
        raise MulliganError(f"{error}; {INSTALL}, and allow it to create user namespaces") from error


def _run(program: Program, tests: Sequence[str], limits: Limits) -> Report:
    with ExitStack() as ours:
        with ExitStack() as theirs:  # closed once they are handed over, so that each pipe ends with its writer
            job = theirs.enter_context(in_memory(dumps(program.context, program.source, program.entry_point, [*tests])))
            calls, replies = _pipe(theirs, theirs), _pipe(theirs, theirs)
            reports, output = _pipe(ours, theirs), _pipe(ours, theirs)
            candidate = ours.enter_context(sandboxed("candidate", limits, (calls[0], replies[1]), output[1]))
            checker = ours.enter_context(
                sandboxed("checker", limits, (job, reports[1], replies[0], calls[1]), output[1])
            )
        reported, printed, overrun = _watch(reports[0], output[0], limits)
        messages = _messages(reported)
        if not messages:
            cause = overrun or printed.decode(errors="replace").strip().rpartition("\n")[2]
            raise EnvError(f"the code sandbox did not start ({cause})")
        failures = [storable(str(message[1])) for message in messages if message[0] == "tested"]
        match messages[-1]:
            case _ if overrun:
                return Report(failures, f"The code was stopped: {overrun}.")
            case ("finished", int(count)) if len(failures) == len(tests):
                return Report(failures, calls=count)
            case ("stopped", str(reason)):
                return Report(failures, storable(reason))
        return Report(failures, _cause_of_death(candidate if messages[-1] == ("died",) else checker, limits))


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _watch(reports: int, output: int, limits: Limits) -> tuple[bytearray, bytearray, str]:
    """Read both pipes until the checker ends, or until a limit is passed, which the third result then names."""
    read = {reports: bytearray(), output: bytearray()}
    deadline, overrun = time.monotonic() + limits.wall_seconds, ""
    with selectors.DefaultSelector() as selector:
        for pipe in read:
            selector.register(pipe, selectors.EVENT_READ)
        while reports in selector.get_map() and not overrun:
            for key, _ in selector.select(deadline - time.monotonic()):
                chunk = os.read(key.fd, MEGABYTE)
                read[key.fd] += chunk
                if not chunk:
                    selector.unregister(key.fd)
            if max(map(len, read.values())) > limits.output_mb * MEGABYTE:
                overrun = f"it printed more than {limits.output_mb} MB"
            elif time.monotonic() > deadline:
                overrun = f"it took more than {limits.wall_seconds:g} s"
    return read[reports], read[output], overrun


def _messages(reported: bytearray) -> list[Any]:
    messages = []
    with suppress(ValueError):  # the last line may be cut short
        for line in bytes(reported).splitlines():
            messages.append(loads(line))
    return messages


def _cause_of_death(process: subprocess.Popen[bytes], limits: Limits) -> str:
    with suppress(subprocess.TimeoutExpired):
        if process.wait(timeout=1) == _OUT_OF_CPU_TIME:
            return f"The code was stopped: it used more than {limits.cpu_seconds} s of processor time."
    return "The code exited or crashed before the tests were over."
