"""The gold check for tau2's telecom with a user: python -m benchmarks.gold_with_user [--sample N]

The gold actions are shared out between two scripted models, one as the agent and one as the simulated user.
"""

import argparse
import asyncio
import random
import sys
from collections.abc import Sequence

from benchmarks.gold import Playback, Tally, corruptions
from benchmarks.official.tau2 import official_verdict
from mulligan.core.episode import Episode, Origin
from mulligan.core.messages import ToolCall
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.core.tree import Path
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.loop import Agent


def check(*, sample: int | None = None, seed: int = 0) -> Tally:
    factory = EnvironmentFactory("tau2:telecom")
    tasks = factory.tasks("train") + factory.tasks("test")
    tasks = random.Random(seed).sample(tasks, min(sample or len(tasks), len(tasks)))
    tally = Tally(tasks=len(tasks))
    for task in tasks:
        asyncio.run(_check_task(Runner(factory), task, random.Random(derive_seed(seed, task.id)), tally))
    return tally


async def _check_task(runner: Runner, task: Task, rng: random.Random, tally: Tally) -> None:
    origin = Origin(id=task.id, job="gold", method="collect", task=task, split="test")
    briefing = await runner.brief(task)
    async with runner.restored(task, (), ()) as session:
        own = session.persona.tools
    scripted = await runner.run(Branch(origin, script=briefing.reference), None)
    calls = [call for event in scripted.path for call in event.message.tool_calls]

    async def play(calls: Sequence[ToolCall], history: Path = ()) -> Episode:
        agent, user = _turns(calls, {tool.name for tool in own})
        agent = agent[sum(event.kind == "action" for event in history) :]
        user = user[sum(event.author == "user" and event.kind != "prompt" for event in history) :]
        players = Agent(Playback(agent), "gold", max_turns=len(agent), user=Playback(user))
        return await runner.run(Branch(origin, history), players)

    gold = await play(calls)
    if not tally.expect(scripted.passed and gold.passed and await official_verdict(task, gold), task, "gold fails"):
        return
    tally.gold_passed += 1

    turns = [index for index, event in enumerate(gold.path) if event.author in ("policy", "user")]
    turn = rng.choice(turns[2:])
    replayed, copied = await play(calls, gold.path[:turn]), await play(calls, gold.path[:turn])
    passed = replayed.passed and copied.passed and replayed.path == copied.path == gold.path
    tally.restored_passed += tally.expect(passed, task, f"gold differs when restored at message {turn}")

    for kind, corrupted in corruptions(calls, (*briefing.tools, *own), rng):
        episode = await play(corrupted)
        outcome = "passed" if await official_verdict(task, episode) else "failed"
        tally.corrupted += 1
        tally.corrupted_failed += episode.verdict.outcome == "failed"
        tally.agreed += tally.expect(episode.verdict.outcome == outcome, task, f"{kind} officially {outcome}")


def _turns(calls: Sequence[ToolCall], users_tools: set[str]) -> tuple[list, list]:
    agent = [f"Please run {call}." if call.name in users_tools else call for call in calls]
    user = [turn for call in calls if call.name in users_tools for turn in (call, "Done.")]
    return [*agent, "That is all."], [*user, "###STOP###"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, metavar="N")
    result = check(sample=parser.parse_args().sample)
    print(result)
    sys.exit(bool(result.problems))
