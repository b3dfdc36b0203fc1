"""TextCraft as an environment."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from mulligan.core.environment import Environment, Observation, Opening, Step
from mulligan.core.skills import Skill, load_skills
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.benchmarks.textcraft.game import Game
from mulligan.envs.benchmarks.textcraft.solver import solve
from mulligan.envs.benchmarks.textcraft.tasks import benchmark_tasks, split_tasks

SYSTEM = """Craft the goal item. End each reply with one command on a line of its own:
get COUNT ITEM
craft COUNT ITEM using COUNT ITEM, COUNT ITEM
inventory
You can only get items that no crafting command makes. Keep to the counts in the crafting commands. \
Where one asks for a kind of item, such as planks, name the item that you hold, such as oak planks."""
_LABELLED = re.compile(r"\bAction:[\s`*]*(.+)")


class TextCraft(Environment):
    all_held_out: ClassVar[bool] = False

    @classmethod
    def tasks(cls, split: str) -> list[Task]:
        if cls.all_held_out:
            return benchmark_tasks() if split == "test" else []
        return split_tasks(split)

    @classmethod
    def inputs(cls) -> object:
        return version("textcraft"), cls.all_held_out

    @classmethod
    def skills(cls) -> list[Skill]:
        return load_skills(Path(__file__).with_name("skills.toml"))

    async def start(self) -> Opening:
        self._game = Game(self.task.data["goal"])
        return Opening(SYSTEM, self.task.prompt)

    async def hear(self, text: str) -> Observation:
        return self._game.step(_command_in(text))

    async def score(self, answer: str, transcript: Transcript) -> float:
        return self._game.won

    async def snapshot(self) -> object:
        return self._game.inventory.copy(), self._game.won

    async def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, tuple)
        self._game.inventory, self._game.won = snapshot[0].copy(), snapshot[1]

    async def state(self) -> object:
        return self._game.inventory

    async def reference(self) -> Sequence[Step]:
        return solve(self.task.data["goal"])


def _command_in(text: str) -> str:
    """What follows the first `Action:`, as models write after a thought, or else the last line."""
    labelled = _LABELLED.search(text)
    return (labelled[1] if labelled else text.strip("` \r\n").rpartition("\n")[2]).strip("`*>. \t\r")
