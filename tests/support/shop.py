import re

from mulligan import Task, ToolEnvironment, ToolError, tool


class Shop(ToolEnvironment):
    """You answer questions about a shop's stock."""

    @classmethod
    def tasks(cls, split: str) -> list[Task]:  # "train" or "test"
        sku, units = ("A17", 2) if split == "train" else ("B40", 9)
        return [Task(id=sku, prompt=f"How many {sku} are left?", family="lookup", data={"sku": sku, "units": units})]

    def __init__(self, task: Task) -> None:
        self.task = task
        self.stock = {task.data["sku"]: task.data["units"]}

    @tool(effect="read")  # "write" changes this episode's state only; "external" changes the world
    def get_stock(self, sku: str) -> int:
        """Units of a SKU in stock."""
        if sku not in self.stock:
            raise ToolError("unknown_sku")  # the agent sees this
        return self.stock[sku]

    def verify(self, answer: str) -> bool:  # or a score from 0 to 1
        return re.findall(r"\b\d+\b", answer) == [str(self.task.data["units"])]
