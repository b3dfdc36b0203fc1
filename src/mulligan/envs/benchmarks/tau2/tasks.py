"""tau2's tasks as Mulligan's, and back. A task carries its whole definition, so a run needs no other file."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic import ValidationError
from tau2.data_model.tasks import Task as Tau2Task
from tau2.utils import DATA_DIR

from mulligan.core.errors import EnvError
from mulligan.core.tasks import Task

GREETING = "Hello."
"""The agent's answer to this takes the place of tau2's fixed greeting. The simulated user then states the matter."""
_GRADING = {"initial_state", "evaluation_criteria"}


def official_tasks(domain: str, split: str, *, solo: bool) -> list[Task]:
    return [task_from(fields, domain, solo=solo) for fields in _splits(domain)[split]]


def task_from(fields: object, domain: str, *, solo: bool) -> Task:
    task = _parsed(fields)
    issue = re.match(r"\[(\w+)]", task.id)
    return Task(
        id=task.id,
        prompt=task.ticket if solo else GREETING,
        family=issue[1] if issue else domain,
        group=f"{domain} {task.id}",  # so that telecom has the same dev tasks with a user and without
        data=task.model_dump(mode="json", include=_GRADING, exclude_none=True),
        user=None if solo else str(task.user_scenario),
    )


def definition_of(task: Task, domain: str) -> Any:
    """tau2 calls whatever method a task names, and this one may come from a log or a run."""
    definition = _parsed({**task.data, "id": task.id, "user_scenario": {"instructions": ""}})
    if unknown := set(_functions(definition.model_dump())) - _known_functions(domain):
        raise EnvError(f"task {task.id} calls {min(unknown)!r}, which none of tau2's own {domain} tasks does")
    if definition.initial_state and definition.initial_state.message_history:
        raise EnvError(f"task {task.id} starts in the middle of a conversation, which is not supported")
    return definition


def _parsed(fields: object) -> Any:
    try:
        return Tau2Task.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise EnvError(f"tau2 cannot read a task's {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error


def _functions(fields: dict[str, Any]) -> Iterator[str]:
    """What a task calls to set the world up, and to check it."""
    for part, key in ("initial_state", "initialization_actions"), ("evaluation_criteria", "env_assertions"):
        for called in (fields.get(part) or {}).get(key) or ():
            yield f"{called['env_type']}.{called['func_name']}"


@cache
def _known_functions(domain: str) -> set[str]:
    return {name for split in _splits(domain).values() for fields in split for name in _functions(fields)}


@cache
def _splits(domain: str) -> dict[str, list[dict[str, Any]]]:
    folder = DATA_DIR / "tau2" / "domains" / domain
    tasks, ids = (json.loads((folder / file).read_bytes()) for file in ("tasks.json", "split_tasks.json"))
    by_id = {task["id"]: task for task in tasks}
    return {split: [by_id[id] for id in ids[split]] for split in ("train", "test")}
