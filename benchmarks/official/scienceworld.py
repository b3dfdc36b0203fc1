"""ScienceWorld's own verdict, through the package's public API."""

import asyncio
import os
from functools import cache
from unittest.mock import patch

from mulligan.core.episode import Episode
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory

ENVS = ["scienceworld"]
JAVA_OPTIONS = "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2 -Xmx512m"


def tasks(factory: EnvironmentFactory) -> list[Task]:
    """The first variation of each task type."""
    return [task for task in factory.tasks("train") if task.data["variation"] == 0]


async def official_verdict(task: Task, episode: Episode) -> bool:
    turns = [event.message.content for event in episode.path if event.kind == "action"]
    moves = [move for turn in turns if (move := turn.partition("Action:")[2].strip())]
    return await asyncio.to_thread(final_score, task, moves) == 100


def final_score(task: Task, moves: list[str]) -> int:
    world = official_world()
    world.load(task.data["type"], task.data["variation"])
    _, info = world.reset()
    for move in moves:
        _, _, done, info = world.step(move)
        if done:
            break
    return info["score"]


@cache
def official_world():
    """Without a step limit, since some gold paths are longer than the default of 100."""
    from scienceworld import ScienceWorldEnv

    with patch.dict(os.environ, JAVA_TOOL_OPTIONS=JAVA_OPTIONS):
        world = ScienceWorldEnv(envStepLimit=10**9)
    world.get_valid_action_object_combinations = list  # each step's hints take most of its time, and are not used
    return world
