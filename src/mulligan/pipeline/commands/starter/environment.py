"""An environment to edit. Try it with `mulligan check-env environment.py:Shop`."""

import re

from mulligan import Task, ToolEnvironment, ToolError, call, tool


class Shop(ToolEnvironment):
    """You answer questions about a shop's stock."""

    @classmethod
    def tasks(cls, split: str) -> list[Task]:
        """The "test" tasks are never trained on."""
        numbers = range(100, 300) if split == "train" else range(300, 340)
        return [
            Task(id=f"A{n}", prompt=f"How many A{n} are left?", data={"sku": f"A{n}", "units": n * 7 % 90 + 2})
            for n in numbers
        ]

    def __init__(self, task: Task) -> None:
        """Each episode gets its own instance, whose attributes are its state."""
        self.task = task
        self.stock: dict[str, int] = {task.data["sku"]: task.data["units"]}

    @tool(effect="read")  # "write" changes this episode's state only; "external" changes the world
    def get_stock(self, sku: str) -> int:
        """Units of a SKU in stock."""
        if sku not in self.stock:
            raise ToolError("unknown_sku")  # the agent sees this
        return self.stock[sku]

    def verify(self, answer: str) -> bool:
        """A score from 0 to 1 works too."""
        return re.findall(r"\b\d+\b", answer) == [str(self.task.data["units"])]

    def reference(self) -> list[object]:
        """Optional: the right calls, then the answer. It sharpens diagnosis, and allows a warm start."""
        return [call("get_stock", sku=self.task.data["sku"]), f"There are {self.task.data['units']} left."]
