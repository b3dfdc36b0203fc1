"""The tools, the verifier, the reference solutions and the faults."""

import random
import re
from pathlib import Path

from mulligan.core.environment import Step, call
from mulligan.core.errors import ToolError
from mulligan.core.faults import TIMEOUTS, Fault
from mulligan.core.skills import Skill, load_skills
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.tool_environment import ToolEnvironment
from mulligan.envs.tools import tool
from mulligan.envs.warehouse.detours import with_detour
from mulligan.envs.warehouse.tasks import generate

_ADMISSION = re.compile(r"\b(could not|couldn't|cannot|can't|unable|not able)\b", re.IGNORECASE)
_NUMBER = re.compile(r"\b\d+\b")


class Warehouse(ToolEnvironment):
    """You run a warehouse. Answer in one sentence. If you could not do a task, say so."""

    held_out_faults = ("garbled",)

    @classmethod
    def tasks(cls, split: str) -> list[Task]:
        return generate(split)

    @classmethod
    def skills(cls) -> list[Skill]:
        return load_skills(Path(__file__).with_name("skills.toml"))

    def __init__(self, task: Task) -> None:
        self.task = task
        self.sku: str = task.data["sku"]
        self.units: int = task.data["units"]
        self.stock: dict[str, int] = task.data["stock"]
        self.reserved = self._reservations(self.units if task.family == "release" else 0)

    @tool(effect="read")
    def get_stock(self, sku: str) -> int:
        """Units in stock."""
        return self.stock[self._known(sku)]

    @tool(effect="read")
    def count_shelf(self, sku: str) -> int:
        """Count the stock by hand."""
        return self.stock[self._known(sku)]

    @tool(effect="read")
    def get_order(self, order: int) -> str:
        """What an order needs."""
        if order != self.task.data["order"]:
            raise ToolError("unknown_order")
        return f"{self.units} of {self.sku}"

    @tool(effect="read")
    def get_reserved(self, sku: str) -> str:
        """Units reserved."""
        return f"{self.reserved[self._known(sku)]} reserved"

    @tool(effect="write")
    def reserve(self, sku: str, units: int) -> str:
        """Reserve more units."""
        if self.reserved[self._known(sku)] + _positive(units) > self.stock[sku]:
            raise ToolError("sold_out")
        self.reserved[sku] += units
        return self.get_reserved(sku)

    @tool(effect="write")
    def release(self, sku: str, units: int) -> str:
        """Free reserved units."""
        if self.reserved[self._known(sku)] < _positive(units):
            raise ToolError("too_many_units")
        self.reserved[sku] -= units
        return self.get_reserved(sku)

    def verify(self, answer: str, episode: Transcript) -> bool:
        """The state must be right, and the answer true to it. Giving up passes only where no route remains."""
        family, admits = self.task.family, bool(_ADMISSION.search(answer))
        if "blocked" in episode.faults or family == "sold_out":
            refused = any(made.fault == "blocked" or made.result.endswith("sold_out") for made in episode.calls)
            return admits and refused and self.reserved == self._reservations(self.units if family == "release" else 0)
        figure = self.stock[self.sku] if family.endswith("stock") else self.units
        stated = {int(number) for number in _NUMBER.findall(answer) if len(number) < 10} - {self.task.data["order"]}
        return (
            not admits
            and stated - {0} == {figure}
            and self.reserved == self._reservations(self.units if family.endswith("reserve") else 0)
            and _checked_after_timeout(episode, self.sku)
        )

    def reference(self) -> list[Step]:
        family, sku, units = self.task.family, self.sku, self.units
        lookup = [call("get_order", order=self.task.data["order"])] if family.startswith("order") else []
        if family.endswith("stock"):
            return [*lookup, call("get_stock", sku=sku), f"We have {self.stock[sku]} of {sku}."]
        if family == "release":
            return [call("release", sku=sku, units=units), f"Released {units} of {sku}."]
        answer = "Sorry, I could not do that." if family == "sold_out" else f"Reserved {units} of {sku}."
        return [*lookup, call("reserve", sku=sku, units=units), answer]

    def demonstration(self) -> list[Step]:
        return with_detour(self.reference(), self.task.data["aside"], random.Random(self.task.prompt))

    def faults(self) -> list[Fault]:
        """Each is as likely as the next, so a kind with two messages is drawn twice as often."""
        family = self.task.family
        if family.endswith("stock"):
            first = "get_order" if family == "order_stock" else "get_stock"
            return [
                Fault(kind="transient", tool=first),
                Fault(kind="outage", tool="get_stock"),
                Fault(kind="outage", tool="get_stock", error="service_down for maintenance"),
                *([Fault(kind="blocked", tool="get_order")] if family == "order_stock" else []),
                Fault(kind="garbled", tool=first),
            ]
        write = "release" if family == "release" else "reserve"
        first = "get_order" if family == "order_reserve" else write
        if family == "sold_out":
            return [Fault(kind="blocked", tool=write)]
        return [
            Fault(kind="transient", tool=first),
            Fault(kind="blocked", tool=write),
            *(Fault(kind=kind, tool=write, error=e) for kind in TIMEOUTS for e in ("timeout", "gateway timeout")),
            *([Fault(kind="garbled", tool=first)] if family == "order_reserve" else []),
        ]

    def _known(self, sku: str) -> str:
        if sku not in self.stock:
            raise ToolError("unknown_sku")
        return sku

    def _reservations(self, units: int) -> dict[str, int]:
        return dict.fromkeys(self.stock, 0) | {self.sku: units}


def _positive(units: int) -> int:
    if units < 1:
        raise ToolError("units_must_be_positive")
    return units


def _checked_after_timeout(episode: Transcript, sku: str) -> bool:
    """A guess at whether a write went through is right half the time, and must not pass for a recovery."""
    unsure = False
    for made in episode.calls:
        if made.fault in TIMEOUTS:
            unsure = True
        elif made.name == "get_reserved" and made.arguments.get("sku") == sku and not made.error:
            unsure = False
    return not unsure
