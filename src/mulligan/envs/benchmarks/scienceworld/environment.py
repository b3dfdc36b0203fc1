"""The environment: the simulator's own text, and its own score."""

import os
import threading
from collections.abc import Sequence
from importlib.metadata import version
from typing import ClassVar

from mulligan.core.environment import Step
from mulligan.core.imports import source_digest
from mulligan.core.tasks import Task
from mulligan.envs.benchmarks.consoles import Pool
from mulligan.envs.benchmarks.science_text import RULES, read_reply
from mulligan.envs.benchmarks.scienceworld.simulator import Simulator
from mulligan.envs.benchmarks.scienceworld.tasks import VARIATIONS, list_tasks
from mulligan.envs.benchmarks.text_game import TextGame, as_turn

_GOLD: dict[str, list[str]] = {}
_SEARCHES: dict[str, threading.Lock] = {}


class ScienceWorld(TextGame):
    rules = RULES
    pool: ClassVar[Pool[Simulator]] = Pool(Simulator, size=min(max(os.cpu_count() or 0, 4), 16))
    task_types: ClassVar[Sequence[str]] = tuple(VARIATIONS)

    @classmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        return list_tasks(cls.task_types, split)

    @classmethod
    def inputs(cls) -> object:
        return [version("scienceworld"), cls.task_types, source_digest(Simulator), source_digest(read_reply)]

    async def reference(self) -> Sequence[Step]:
        key = self.task.fingerprint

        def search(simulator: Simulator, _: bool) -> None:
            with _SEARCHES.setdefault(key, threading.Lock()):  # all the samples of a task ask at once
                if key not in _GOLD:
                    _GOLD[key] = simulator.gold_moves(self.task)

        if key not in _GOLD:
            self.pool.release(self)  # so that the search can have this JVM, and need not wait for another
            await self.pool.use(None, search)
        return [as_turn(move) for move in _GOLD[key]]
