"""Finds the task of an environment that an imported episode was an attempt at."""

from collections import defaultdict
from dataclasses import dataclass

from mulligan.core.personal import STAND_IN
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.session import environment_code


@dataclass(frozen=True)
class Match:
    task: Task
    """The environment's own, or the log's version of it."""
    is_held_out: bool


class TaskIndex:
    def __init__(self, factory: EnvironmentFactory) -> None:
        self._environment = factory.cls
        self._held_out = factory.held_out(dev_share=0)
        self._by_id: defaultdict[str, list[Task]] = defaultdict(list)
        self._by_prompt: defaultdict[str, list[Task]] = defaultdict(list)
        self._by_parts: dict[tuple[str, ...], list[Task]] = {}
        for task in factory.tasks("train") + factory.tasks("dev") + factory.tasks("test"):
            self._by_id[task.id].append(task)
            self._by_prompt[_words(task.prompt)].append(task)

    def matches(self, logged: Task) -> list[Match]:
        with environment_code():
            found = [(self._environment.task_of_log(task, logged), task) for task in self._candidates(logged)]
        return [Match(task, own.fingerprint in self._held_out) for task, own in found if task]

    def _candidates(self, logged: Task) -> list[Task]:
        """The first user message outranks the id, since each split may number its tasks from 0."""
        by_prompt = self._with_prompt(_words(logged.prompt))
        by_both = [task for task in by_prompt if task.id == logged.id]
        return by_both or by_prompt or (self._by_id.get(logged.id, []) if logged.data.get("id_is_the_tasks") else [])

    def _with_prompt(self, prompt: str) -> list[Task]:
        """A stand-in may have been any value, so a redacted log of a test task is still held out."""
        if prompt in self._by_prompt or len(parts := tuple(STAND_IN.split(prompt))) == 1:
            return self._by_prompt.get(prompt, [])
        if parts not in self._by_parts:
            self._by_parts[parts] = [t for own, tasks in self._by_prompt.items() if _fits(own, parts) for t in tasks]
        return self._by_parts[parts]


def _fits(prompt: str, parts: tuple[str, ...]) -> bool:
    """Whether the prompt is these parts with something between them."""
    position = len(parts[0]) if prompt.startswith(parts[0]) else -1
    for part in parts[1:-1]:
        if position < 0 or (position := prompt.find(part, position + 1)) < 0:
            return False
        position += len(part)
    return position >= 0 and prompt[position + 1 :].endswith(parts[-1])


def _words(prompt: str) -> str:
    return " ".join(prompt.split())
