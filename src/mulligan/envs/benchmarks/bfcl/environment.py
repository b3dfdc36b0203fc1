"""BFCL as an environment."""

import copy
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import ClassVar

from mulligan.core.environment import Environment, Observation, Opening, Step
from mulligan.core.messages import ToolCall
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.benchmarks.bfcl.checking import passes
from mulligan.envs.benchmarks.bfcl.tasks import Variant
from mulligan.envs.benchmarks.bfcl.tools import tools_of_api
from mulligan.envs.benchmarks.bfcl.world import World

SYSTEM = (
    "Do what the user asks with the tools, then reply in a few words. "
    "If no tool fits, or a value that you need is missing, say so and make no call."
)
# BFCL has no gold words, and its checker reads none.
DONE = "Done."
NO_TOOL = "I have no tool for that."
ASK = "I need more details to do that."


class BFCL(Environment):
    variant: ClassVar[Variant] = Variant()

    @classmethod
    def tasks(cls, split: str) -> list[Task]:
        return cls.variant.tasks(split)

    @classmethod
    def inputs(cls) -> object:
        return version("bfcl-eval"), cls.variant

    async def start(self) -> Opening:
        self._world = World(self.task)
        withheld = {name for names in self.task.data["withheld"].values() for name in names}
        tools = (tool for api in self.task.data["apis"] for tool in tools_of_api(api, brief=self.variant.brief))
        return Opening(SYSTEM, self.task.prompt, tuple(tool for tool in tools if tool.name not in withheld))

    def reject(self, call: ToolCall) -> Observation | None:
        return self._world.reject(call)

    async def call(self, call: ToolCall) -> Observation:
        return self._world.run(call)

    async def score(self, answer: str, transcript: Transcript) -> float:
        return passes(self.task, transcript)

    async def snapshot(self) -> World:
        return copy.deepcopy(self._world)

    async def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, World)
        self._world = copy.deepcopy(snapshot)

    async def normalize(self, result: str) -> object:
        """`edit_ticket` lists invalid fields in the order of a set, which differs between processes."""
        return sorted(re.findall(r"\w+", result)) if result.startswith('{"error": "Invalid fields') else result

    async def state(self) -> object:
        return self._world.state()

    async def reference(self) -> Sequence[Step]:
        steps: list[Step] = []
        for turn, gold in enumerate(self.task.data["gold"]):
            excuse = NO_TOOL if str(turn + 1) in self.task.data["withheld"] else ASK
            steps += [*map(self._world.read_gold, gold), DONE if gold else excuse]
        return steps
