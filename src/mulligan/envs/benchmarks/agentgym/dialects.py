"""An instance on the server. Each of AgentGym's environments has its own routes and fields."""

import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from mulligan.core.errors import EnvError
from mulligan.core.tasks import Task
from mulligan.core.tree import Failure
from mulligan.envs.benchmarks import science_text
from mulligan.envs.benchmarks.agentgym import held_out
from mulligan.envs.benchmarks.agentgym.server import Server
from mulligan.envs.benchmarks.consoles import Reply


class Instance(ABC):
    greeting: ClassVar[str]
    rules: ClassVar[str]
    task_count: ClassVar[int]
    test_indices: ClassVar[tuple[int, ...]]
    most_at_once: ClassVar[int]
    id_field: ClassVar[str] = "id"

    @classmethod
    def is_served_by(cls, server: Server) -> bool:
        return bool(server.get("/") == cls.greeting)

    def __init__(self, server: Server) -> None:
        self._server = server
        with server.drawing:
            created = server.post("/create")
            self._id = created["id"] if isinstance(created, dict) else created
            server.holders[self._id] = self

    def load(self, task: Task) -> Reply:
        with self._server.drawing:
            return Reply(self._reset(task.data["index"]))

    @abstractmethod
    def _reset(self, index: int) -> str: ...

    @abstractmethod
    def move(self, move: str) -> Reply: ...

    def close(self) -> None:
        self._post("/close")

    def _post(self, route: str, **body: Any) -> Any:
        if self._server.holders[self._id] is not self:
            raise EnvError(f"the AgentGym server at {self._server.address} was restarted")
        return self._server.post(route, **{self.id_field: self._id}, **body)


class TextCraft(Instance):
    greeting = "This is environment TextCraft."
    rules = """You craft an item in Minecraft, from the recipes that you are given. The actions are:

get COUNT ITEM, for an item that has no recipe
craft COUNT ITEM using COUNT ITEM, COUNT ITEM, ... with exactly the counts of a recipe
inventory

Where a recipe names a kind of item, such as planks, name one item of that kind, such as oak planks."""
    task_count = 544
    test_indices = held_out.TEXTCRAFT
    most_at_once = 64

    def _reset(self, index: int) -> str:
        return str(self._post("/reset", data_idx=index)["observation"])

    def move(self, move: str) -> Reply:
        plain = " ".join(re.sub(r"[^A-Za-z0-9, ]", "", move).split())  # as AgentGym's own client sends it
        reply = self._post("/step", action=plain)
        text = reply["observation"]
        error: Failure | None = "refused" if text.startswith("Could not") else None
        if text.startswith(("Could not execute", "Wrong item format")):
            error = "invalid"
        return Reply(text, reply["reward"], reply["done"], error)


class SciWorld(Instance):
    greeting = "This is environment ScienceWorld."
    rules = science_text.RULES
    task_count = 4639
    test_indices = held_out.SCIWORLD
    most_at_once = 8  # each is a JVM

    def _reset(self, index: int) -> str:
        reply = self._post("/reset", data_idx=index)
        return f"{reply['task_description']}\n\n{reply['observation']}"

    def move(self, move: str) -> Reply:
        reply = self._post("/step", action=move)
        return science_text.read_reply(reply["observation"], reply["score"], reply["done"])


class WebShop(Instance):
    greeting = "ok"
    rules = """You shop on a website for the product that the instruction describes. Pages are shown as text, \
with [SEP] between their parts. The actions are:

search[KEYWORDS]
click[TEXT], for a button, a product's code or an option on the page

Choose the product's options before you click Buy Now, which ends the task."""
    task_count = 6910
    test_indices = held_out.WEBSHOP
    most_at_once = 4  # each loads the whole catalogue, and stays for as long as the server does
    id_field = "env_idx"

    @classmethod
    def is_served_by(cls, server: Server) -> bool:
        """Other servers greet in the same way."""
        return super().is_served_by(server) and "/instruction_text" in server.get("/openapi.json")["paths"]

    def _reset(self, index: int) -> str:
        return str(self._post("/reset", session_id=index)[0])

    def move(self, move: str) -> Reply:
        error = self._fault_with(move)
        reply = self._post("/step", action=move)
        page = reply["state"]
        if reply["done"]:
            page = page.partition(" [SEP] ")[0]  # the rest of the last page gives away the target and the score
        text = f"That action is not possible on this page.\n\n{page}" if error else page
        return Reply(text, reply["reward"], reply["done"], error)

    def close(self) -> None:
        """The server has no route for this."""

    def _fault_with(self, move: str) -> Failure | None:
        """The shop ignores a bad action without a word."""
        if not (action := re.match(r"(search|click)\[(.+)\]", move)):
            return "invalid"
        if action[1] == "search":
            return None
        clickable = set(self._server.get("/available_actions", env_idx=self._id)["clickables"]) - {"search"}
        return None if action[2].lower() in clickable else "refused"


DIALECTS: tuple[type[Instance], ...] = (WebShop, TextCraft, SciWorld)
