"""Finds the task of an environment that an imported episode was an attempt at."""

from collections import defaultdict
from dataclasses import dataclass

from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.session import environment_code


@dataclass(frozen=True)
class Match:
    task: Task
    """The environment's own, or the log's version of it."""
    is_test: bool


class TaskIndex:
    def __init__(self, factory: EnvironmentFactory) -> None:
        self._environment = factory.cls
        self._test = {task.fingerprint for task in factory.tasks("test")}
        self._by_id: defaultdict[str, list[Task]] = defaultdict(list)
        self._by_prompt: defaultdict[str, list[Task]] = defaultdict(list)
        for task in factory.tasks("train") + factory.tasks("test"):
            self._by_id[task.id].append(task)
            self._by_prompt[_words(task.prompt)].append(task)

    def matches(self, logged: Task) -> list[Match]:
        with environment_code():
            found = [(self._environment.task_of_log(task, logged), task) for task in self._candidates(logged)]
        return [Match(task, own.fingerprint in self._test) for task, own in found if task]

    def _candidates(self, logged: Task) -> list[Task]:
        """The first user message outranks the id, since each split may number its tasks from 0."""
        by_prompt = self._by_prompt.get(_words(logged.prompt), [])
        by_both = [task for task in by_prompt if task.id == logged.id]
        return by_both or by_prompt or (self._by_id.get(logged.id, []) if logged.data.get("id_is_the_tasks") else [])


def _words(prompt: str) -> str:
    return " ".join(prompt.split())
