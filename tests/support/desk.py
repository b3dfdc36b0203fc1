"""Environments with what perturbations must cope with: user turns, parallel calls, random ids, and plain moves."""

import re
import uuid

from mulligan import Environment, Observation, Opening, Task, ToolEnvironment, ToolError, call, tool
from mulligan.core.messages import Message
from tests.support.scripted import Scripted


class Desk(ToolEnvironment):
    """You book rooms."""

    @classmethod
    def tasks(cls, split):
        prompt = "As ada, book room {} for Bo and Cy with tea: 2."
        return [Task(id=split, prompt=prompt.format(4 if split == "train" else 5), user=["Now pay for it."])]

    def __init__(self, task):
        self.room = int(re.search(r"\d", task.prompt)[0])
        self.user, self.bookings, self.paid = None, {}, []

    @tool(effect="write")
    def log_in(self, user: str) -> str:
        """Log in."""
        self.user = user
        return "in"

    @tool(effect="write")
    def book(self, room: int, guests: list[str], extras: dict[str, int]) -> dict:
        """Book a room."""
        if self.user != "ada":
            raise ToolError("log in first")
        self.bookings[booking := f"b{uuid.uuid4().hex}"] = [room, guests, extras]
        return {"booking": booking}

    @tool(effect="write")
    def cancel(self, reference: str) -> str:
        """Cancel a booking."""
        if self.bookings.pop(reference, None) is None:
            raise ToolError("no such booking")
        return "cancelled"

    @tool(effect="write")
    def pay(self, booking: str) -> str:
        """Pay."""
        if booking not in self.bookings:
            raise ToolError("no such booking")
        self.paid.append(booking)
        return "paid"

    def normalize(self, result):
        return re.sub(r"b[0-9a-f]{32}", "ID", result)

    def verify(self, answer):
        right = list(self.bookings.values()) == [[self.room, ["Bo", "Cy"], {"tea": 2}]]
        return right and self.paid == list(self.bookings) and answer == "Paid."


def clerk():
    def policy(request):
        turn = sum(message.role == "assistant" for message in request.history)
        if turn == 0:
            calls = call("log_in", user="ada"), call("book", room=4, guests=["Bo", "Cy"], extras={"tea": 2})
            return Message(role="assistant", tool_calls=calls)
        booking = re.search(r"b[0-9a-f]{32}", request.history[4].content)[0]
        return ["Booked.", call("pay", booking=booking), "Paid."][turn - 1]

    return Scripted(policy)


class Cellar(Environment):
    """A text game that flags no move as an error."""

    moves = ("take key", "open door", "go out")

    @classmethod
    def tasks(cls, split):
        return [Task(id=split, prompt=f"Leave the {split} cellar. There is a key and a door.")]

    async def start(self):
        self.done = 0
        return Opening("Play.", self.task.prompt)

    async def hear(self, text):
        if text != self.moves[self.done]:
            return Observation("Nothing happens.")
        self.done += 1
        return Observation(f"You {text}.", ends_episode=self.done == len(self.moves))

    async def score(self, answer, transcript):
        return self.done == len(self.moves)

    async def reference(self):
        return self.moves
