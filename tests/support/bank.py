"""A small environment with a write that does harm when it is repeated."""

from mulligan import Task, ToolEnvironment, ToolError, call, tool


class Bank(ToolEnvironment):
    """You move money."""

    @classmethod
    def tasks(cls, split):
        amounts = range(11, 17) if split == "train" else range(21, 27)
        return [Task(id=n, prompt=f"Deposit {n}.", family=f"kind{n % 2}", data={"amount": n}) for n in amounts]

    def __init__(self, task):
        self.task = task
        self.entries = []

    @tool(effect="read")
    def balance(self) -> int:
        """The balance."""
        return sum(self.entries)

    @tool(effect="write")
    def deposit(self, amount: int) -> str:
        """Add to the balance. A negative amount takes away."""
        if amount == 0:
            raise ToolError("zero_amount")
        self.entries.append(amount)
        return "ok"

    def verify(self, answer):
        return sum(self.entries) == self.task.data["amount"] and "Done" in answer

    def reference(self):
        return [call("deposit", amount=self.task.data["amount"]), "Done."]


class ReplayedBank(Bank):
    """It cannot be copied, so its branches replay the log."""

    def setup(self):
        self.entries = []
