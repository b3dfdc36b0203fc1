"""A text game that runs on a pooled console and is played in the ReAct form: a thought, then one action."""

import re
from typing import ClassVar

from mulligan.core.environment import Environment, Observation, Opening
from mulligan.core.errors import ReplayError
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.benchmarks.consoles import Console, Pool, Reply

TURN_FORM = "Write each turn in this form, with exactly one action:\n\nThought: your reasoning\nAction: the action"
_ACTION = re.compile(r"\bAction:[\s`*]*(.*)")


class TextGame(Environment):
    """It has no snapshot, so a branch replays the log."""

    rules: ClassVar[str]
    pool: ClassVar[Pool[Console]]

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._moves: list[str] = []
        self._replies: list[Reply] = []

    async def start(self) -> Opening:
        self._replies = [await self.pool.use(self, lambda console, _: console.load(self.task))]
        return Opening(f"{self.rules}\n\n{TURN_FORM}", self._replies[0].text)

    async def hear(self, text: str) -> Observation:
        if self._replies[-1].done:
            return Observation("The game is over.", ends_episode=True)
        moves = [move.strip("`* \t\r") for move in _ACTION.findall(text)]
        if len(moves) != 1 or not moves[0]:
            return Observation.failure("invalid", "a turn needs exactly one Action: line, with the action on it")

        def play(console: Console, is_as_left: bool) -> Reply:
            if not is_as_left:
                self._catch_up(console)
            return console.move(moves[0])

        reply = await self.pool.use(self, play)
        self._moves += moves
        self._replies.append(reply)
        return Observation(reply.text, reply.error, ends_episode=reply.done)

    async def score(self, answer: str, transcript: Transcript) -> float:
        return self._replies[-1].score

    async def close(self) -> None:
        self.pool.release(self)

    def _catch_up(self, console: Console) -> None:
        if [console.load(self.task), *map(console.move, self._moves)] != self._replies:
            raise ReplayError(f"{self.task.id} went another way when its moves were played again")


def as_turn(move: str) -> str:
    return f"Action: {move}"
