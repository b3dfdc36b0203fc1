"""Seeded fault schedules, and the wrapper that injects them into any environment."""

import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from mulligan.core.environment import Environment, Observation
from mulligan.core.faults import Fault, FaultKind, Schedule
from mulligan.core.messages import ToolCall, ToolSpec

_TIMEOUT = "timeout"
_ERRORS: dict[FaultKind, str] = {
    "transient": "rate_limited",
    "outage": "service_down",
    "blocked": "permission_denied",
    "committed_timeout": _TIMEOUT,
    "lost_timeout": _TIMEOUT,
}


def generic_faults(tools: Sequence[ToolSpec]) -> list[Fault]:
    """Faults that leave any task possible. Only an environment knows which outages its verifier can judge."""
    by_effect: dict[bool, tuple[FaultKind, ...]] = {
        True: ("transient", "garbled"),
        False: ("transient", "committed_timeout", "lost_timeout"),
    }
    return [Fault(kind=kind, tool=tool.name) for tool in tools for kind in by_effect[tool.effect == "read"]]


def draw_schedule(faults: Sequence[Fault], needed_tools: Collection[str], seed: int) -> Schedule:
    """One fault on a tool that the task needs. If those are unknown, one kind of fault on every tool that has it."""
    rng = random.Random(seed)
    if on_route := [fault for fault in faults if fault.tool in needed_tools]:
        return (rng.choice(on_route),)
    kind = rng.choice(faults).kind if faults else None
    return tuple(fault for fault in faults if fault.kind == kind)


class FaultInjector:
    """Stands between the agent and the tools. Its call counts are part of the episode's state."""

    def __init__(self, environment: Environment, schedule: Schedule) -> None:
        self._environment = environment
        self._schedule = schedule
        self.counts: Counter[str] = Counter()

    async def call(self, call: ToolCall) -> Observation:
        if rejection := self._environment.reject(call):
            return rejection
        fault = next((fault for fault in self._schedule if fault.hits(call.name, self.counts[call.name])), None)
        self.counts[call.name] += 1
        if fault is None:
            return await self._environment.call(call)
        if fault.kind in ("garbled", "committed_timeout"):
            real = await self._environment.call(call)
            if real.error:
                return real
            if fault.kind == "garbled":
                return replace(real, text=real.text[: len(real.text) // 2] + "\ufffd\ufffd", fault=fault.kind)
        return Observation.failure("fault", fault.error or _ERRORS[fault.kind], fault.kind)
