"""Checks each benchmark's adapter: python -m benchmarks.gold [NAME...] [--sample N]

A scripted policy plays the gold actions through the agent loop, from the start and again from a random turn.
It then plays corrupted copies of them, and each verdict is compared with that of the benchmark's own checker.
"""

import argparse
import asyncio
import importlib
import pkgutil
import random
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from benchmarks import official
from mulligan.core.environment import Step
from mulligan.core.episode import Episode, Origin
from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.model import Completion, Request, Usage
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.loop import Agent

NAMES = [module.name for module in pkgutil.iter_modules(official.__path__)]
Checker = Callable[[Task, Episode], Awaitable[bool]]


@dataclass
class Tally:
    tasks: int = 0
    gold_passed: int = 0
    """Tasks whose gold actions pass, both here and by the official checker."""
    restored_passed: int = 0
    """Tasks that also pass from a random turn, restored by replay and, where there is one, from a snapshot."""
    corrupted: int = 0
    corrupted_failed: int = 0
    """Some corruptions are harmless, such as swapping two reads."""
    agreed: int = 0
    """Corrupted episodes that got the official checker's verdict."""
    problems: list[str] = field(default_factory=list)

    def expect(self, holds: bool, task: Task, problem: str) -> bool:
        if not holds:
            self.problems.append(f"{task.id}: {problem}")
        return holds


class Playback:
    """A policy that takes the given turns, whatever it is shown."""

    def __init__(self, turns: Sequence[Step]) -> None:
        self._turns = iter(turns)

    async def complete(self, request: Request) -> Completion:
        turn = next(self._turns)
        if isinstance(turn, ToolCall):
            turn = Message(role="assistant", tool_calls=(turn,))
        elif isinstance(turn, str):
            turn = Message(role="assistant", content=turn)
        return Completion(turn, "stop", Usage(calls=1))

    async def aclose(self) -> None:
        pass


def check(name: str, *, sample: int | None = None, seed: int = 0) -> Tally:
    """Check all of a benchmark's tasks, or `sample` of them."""
    if name not in NAMES:
        raise MulliganError(f"unknown benchmark {name!r}; use {', '.join(NAMES)}")
    module = importlib.import_module(f"{official.__name__}.{name}")
    tasks = [(factory, task) for factory in map(EnvironmentFactory, module.ENVS) for task in module.tasks(factory)]
    if sample is not None:
        tasks = random.Random(seed).sample(tasks, min(sample, len(tasks)))
    tally = Tally(tasks=len(tasks))

    async def check_all() -> None:
        for factory, task in tasks:
            await _check_task(factory, task, module.official_verdict, random.Random(derive_seed(seed, task.id)), tally)

    asyncio.run(check_all())
    return tally


async def _check_task(
    factory: EnvironmentFactory, task: Task, checker: Checker, rng: random.Random, tally: Tally
) -> None:
    briefing, snapshots = await Runner(factory).brief(task), {}
    gold = await _play(factory, task, briefing.reference, snapshots=snapshots)
    if not tally.expect(gold.passed and await checker(task, gold), task, f"gold does not pass both: {gold.verdict}"):
        return
    tally.gold_passed += 1

    starts = [index for index, event in enumerate(gold.path) if event.kind == "action" and event.author == "policy"]
    turn = rng.randrange(min(1, len(starts) - 1), len(starts))
    rest, history = briefing.reference[turn:], gold.path[: starts[turn]]
    passed = (await _play(factory, task, rest, history=history)).passed
    if snapshots:
        restored = await _play(factory, task, rest, history=history, snapshots=snapshots)
        passed = passed and restored.passed and await _replays(factory, restored)
    tally.restored_passed += tally.expect(passed, task, f"gold does not pass when restored at turn {turn}")

    for kind, turns in corruptions(briefing.reference, briefing.tools, rng):
        episode = await _play(factory, task, turns)
        outcome = "passed" if await checker(task, episode) else "failed"
        tally.corrupted += 1
        tally.corrupted_failed += episode.verdict.outcome == "failed"
        problem = f"{kind} officially {outcome}, but here {episode.verdict}"
        tally.agreed += tally.expect(episode.verdict.outcome == outcome, task, problem)


async def _play(factory: EnvironmentFactory, task: Task, turns: Sequence[Step], **branch: Any) -> Episode:
    """On a new runner, which has no snapshots but those that it is given."""
    origin = Origin(id=task.id, job="gold", method="collect", task=task, split="test")
    return await Runner(factory).run(Branch(origin, **branch), Agent(Playback(turns), "gold", max_turns=len(turns)))


async def _replays(factory: EnvironmentFactory, episode: Episode) -> bool:
    try:
        await Runner(factory).replay(episode)
    except EnvError:
        return False
    return True


def corruptions(
    gold: Sequence[Step], tools: Sequence[ToolSpec], rng: random.Random
) -> Iterator[tuple[str, list[Step]]]:
    """One of each kind that the gold actions allow. Actions are the calls or, in a text game, every turn."""
    actions = [index for index, step in enumerate(gold) if isinstance(step, ToolCall)] or list(range(len(gold)))
    reads = {tool.name for tool in tools if tool.effect == "read"}

    def edited(edits: dict[int, list[Step]]) -> list[Step]:
        return [step for index, kept in enumerate(gold) for step in edits.get(index, [kept])]

    yield "drop", edited({rng.choice(actions): []})
    if len(actions) > 1:
        first, second = rng.sample(actions, 2)
        yield "swap", edited({first: [gold[second]], second: [gold[first]]})
    if changes := [{index: [changed]} for index in actions for changed in _with_wrong_argument(gold[index])]:
        yield "change_argument", edited(rng.choice(changes))
    if writes := [gold[index] for index in actions if getattr(gold[index], "name", None) not in reads]:
        place = rng.choice(actions)
        yield "add_write", edited({place: [rng.choice(writes), gold[place]]})
    yield "stop_early", edited({index: [] for index in actions[rng.randrange(len(actions)) :]})


def _with_wrong_argument(step: Step) -> Iterator[Step]:
    if isinstance(step, str):
        yield re.sub(r"\d+", lambda count: str(int(count[0]) + 1), step) if re.search(r"\d", step) else step[:-1]
    elif isinstance(step, ToolCall):
        for key, value in step.arguments.items():
            yield ToolCall(name=step.name, arguments=step.arguments | {key: _other(value)})


def _other(value: object) -> object:
    match value:
        case bool():
            return not value
        case int() | float():
            return value + 1
        case str() | list() if value:
            return value[:-1]
    return "other"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--sample", type=int, metavar="N", help="check N tasks of each benchmark")
    parser.add_argument("--seed", type=int, default=0)
    options, problems = parser.parse_args(), []
    print("| Benchmark | Gold passes | Restored | Corrupted episodes | Of those, failed | Verdicts agree |")
    print("|---|---|---|---|---|---|")
    for name in options.names or NAMES:
        try:
            tally = check(name, sample=options.sample, seed=options.seed)
        except MulliganError as error:
            problems.append(str(error))
            continue
        gold = f"{tally.gold_passed}/{tally.tasks} | {tally.restored_passed}/{tally.tasks}"
        corrupted = f"{tally.corrupted} | {tally.corrupted_failed} | {tally.agreed}/{tally.corrupted}"
        print(f"| {name} | {gold} | {corrupted} |", flush=True)
        problems += tally.problems
    sys.stderr.writelines(f"{problem}\n" for problem in problems)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
