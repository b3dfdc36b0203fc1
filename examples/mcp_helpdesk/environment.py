"""All that Mulligan needs to know about the help desk: its server, its tasks and what success means."""

import json
import sys
from pathlib import Path

from mulligan import Folder, LocalMCP, Task, ToolEnvironment, call

TICKETS = json.loads((Path(__file__).parent / "desk/tickets.json").read_text())


class HelpDesk(ToolEnvironment):
    """You run a help desk. Change only the tickets that you are asked to."""

    desk = Folder("desk")
    server = LocalMCP(
        [sys.executable, "server.py"],
        cwd=desk,
        read=["find_tickets"],
        write=["set_status"],
        stand_ins={"page_engineer": lambda message: "paged"},
    )

    @classmethod
    def tasks(cls, split):
        return [
            Task(id=id, prompt=f"{ticket['customer']} says the {ticket['subject']} problem is solved. Close it.")
            for id, ticket in reversed(TICKETS.items())
            if (ticket["customer"] == "Ada") == (split == "test")
        ]

    def verify(self, answer):
        tickets = json.loads((self.desk / "tickets.json").read_text())  # this episode's copy
        return [id for id, ticket in tickets.items() if ticket["status"] == "closed"] == [self.task.id]

    def reference(self):
        return [
            call("find_tickets", customer=TICKETS[self.task.id]["customer"]),
            call("set_status", ticket=self.task.id, status="closed"),
            f"I closed {self.task.id}.",
        ]
