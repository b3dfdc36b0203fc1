"""BFCL's own executor and multi-turn checker, on its own data files.

The executor evaluates each call as Python, so this is for scripted episodes, and never for a model's.
"""

import importlib
import json
import sys
from functools import cache
from importlib.resources import files
from typing import Any
from unittest.mock import patch

from mulligan.core.episode import Episode
from mulligan.core.messages import ToolCall
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory

ENVS = ["bfcl:all"]
_CHECKER = "bfcl_eval.eval_checker.multi_turn_eval"


def tasks(factory: EnvironmentFactory) -> list[Task]:
    return factory.tasks("test")


async def official_verdict(task: Task, episode: Episode) -> bool:
    category = task.id.rpartition("_")[0]
    entry = _rows(f"BFCL_v4_{category}.json")[task.id]
    gold = _rows(f"possible_answer/BFCL_v4_{category}.json")[task.id]["ground_truth"]
    turns: list[list[list[str]]] = [[]]
    for event in episode.path:
        if event.kind == "reply":
            turns.append([])
        elif event.kind == "action" and event.message.tool_calls:
            turns[-1].append([_source(call) for call in event.message.tool_calls])
    if len(turns) != len(gold):  # BFCL's runner fails such an entry before it asks the checker
        return False
    with patch.dict(sys.modules):  # imported afresh, since these modules keep state from one check to the next
        for name in [name for name in sys.modules if name.startswith("bfcl_eval")]:
            del sys.modules[name]
        checker = importlib.import_module(f"{_CHECKER}.multi_turn_checker")
        return checker.multi_turn_checker(turns, gold, entry, category, "gold")["valid"]


def _source(call: ToolCall) -> str:
    if not all(name.isidentifier() for name in (call.name, *call.arguments)):
        raise ValueError(f"{call} is not a plain call")
    return f"{call.name}({','.join(f'{key}={value!r}' for key, value in call.arguments.items())})"


@cache
def _rows(name: str) -> dict[str, Any]:
    with files("bfcl_eval").joinpath("data", name).open(encoding="utf-8") as lines:
        return {row["id"]: row for row in map(json.loads, lines)}
