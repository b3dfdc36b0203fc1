"""The environment: tasks are indices, and the server plays and scores them."""

from collections.abc import Sequence
from typing import ClassVar

from mulligan.core.imports import source_digest
from mulligan.core.tasks import Task
from mulligan.envs.benchmarks.agentgym.dialects import Instance
from mulligan.envs.benchmarks.science_text import read_reply
from mulligan.envs.benchmarks.text_game import TextGame


class AgentGym(TextGame):
    """The server's address is in the pool alone, so neither a task nor a job's identity holds it."""

    dialect: ClassVar[type[Instance]]

    @classmethod
    def tasks(cls, split: str) -> Sequence[Task]:
        """Only the server knows the wording that the agent gets, so a task's prompt is just a title."""
        name, test = cls.dialect.__name__.lower(), set(cls.dialect.test_indices)
        return [
            Task(id=f"{name}_{index}", prompt=f"{name} task {index}", family=name, data={"index": index})
            for index in range(cls.dialect.task_count)
            if (index in test) == (split == "test")
        ]

    @classmethod
    def inputs(cls) -> object:
        return [source_digest(cls.dialect), source_digest(read_reply)]
