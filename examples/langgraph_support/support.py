"""All that Mulligan needs to know about the shop: its tools, its tasks, what success means and how to run its agent."""

import os

import shop
from langchain_openai import ChatOpenAI

from mulligan import Postgres, Task, ToolEnvironment, call, tool

REQUESTS = {
    "train": [("ada", "lamp", "A102"), ("ada", "kettle", "A101"), ("bo", "radio", "B202"), ("bo", "scarf", "B201")],
    "test": [("cy", "stove", "C302"), ("cy", "tent", "C301")],
}


class Support(ToolEnvironment):
    db = Postgres(os.environ["DATABASE_URL"])  # each episode gets a clone
    tools = (tool(shop.find_orders, effect="read"), tool(shop.refund, effect="write"))
    refusals = (shop.CannotRefund,)

    @classmethod
    def tasks(cls, split):
        return [
            Task(id=order, prompt=f"My {item} arrived broken. Please refund it.", user=[f"{name}@example.com"])
            for name, item, order in REQUESTS[split]
        ]

    def verify(self, answer):
        return self.db.execute("SELECT id FROM orders WHERE status = 'refunded'").fetchall() == [(self.task.id,)]

    def reference(self):
        return [
            "What is your email address?",
            call("find_orders", email=self.task.user[0]),
            call("refund", order_id=self.task.id),
            f"I refunded {self.task.id}.",
        ]


def agent(harness):
    llm = ChatOpenAI(model=harness.model, base_url=harness.base_url, api_key=harness.api_key)
    graph = shop.build_graph(llm, list(harness.tools.values()))
    words = harness.task.prompt
    while words is not None:
        shop.answer(graph, words)
        words = harness.next_user_turn()
