"""What Agent-R costs on 10-step episodes, with its budget and without, in model calls and environment steps.

The policy is a script that slips at random and does not notice. Half its slips are refused, and half do damage that
must be undone. After a revision signal it reads what went before, and then slips as often as ever. The critic is no
model either: it knows the truth about a step, and its answer is then made wrong or unreadable at the rates below.
"""

import argparse
import asyncio
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from statistics import fmean

from mulligan import Environment, Observation, Opening, Task, Transcript, call
from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.model import Completion, Request, Usage
from mulligan.envs.loading import EnvironmentFactory
from mulligan.methods.agent_r import AgentR
from mulligan.methods.agent_r.critique import INSTRUCTIONS
from mulligan.methods.collecting import collect
from mulligan.methods.job import Job
from mulligan.methods.repairing import Repairer
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Agent
from mulligan.store import Store

MAX_CALLS, MAX_STEPS, LEAST_YIELD = 130, 200, 0.9
UNREADABLE, MISSED, FALSE_ALARM = 0.1, 0.25, 0.05
SLOTS = range(1, 10)
TOOLS = tuple(ToolSpec(name=name, description=name, parameters={}, effect="write") for name in ("fit", "remove"))
steps: Counter[int] = Counter()


class Assembly(Environment):
    """Nine calls and an answer."""

    @classmethod
    def tasks(cls, split: str) -> list[Task]:
        return []

    async def start(self) -> Opening:
        self.board: dict[int, int] = {}
        return Opening("Fit each part in the slot of the same number.", self.task.prompt, TOOLS)

    async def call(self, call: ToolCall) -> Observation:
        steps[int(self.task.id)] += 1
        slot, part = call.arguments["slot"], call.arguments.get("part")
        if part is None:
            self.board.pop(slot, None)
        elif slot in self.board or part not in SLOTS:
            return Observation.failure("refused", "slot taken" if slot in self.board else "no such part")
        else:
            self.board[slot] = part
        return Observation("ok")

    async def hear(self, text: str) -> None:
        steps[int(self.task.id)] += 1

    async def score(self, answer: str, transcript: Transcript) -> float:
        return self.board == {slot: slot for slot in SLOTS}

    async def snapshot(self) -> object:
        return self.board.copy()

    async def restore(self, snapshot: dict[int, int]) -> None:
        self.board = snapshot.copy()


@dataclass
class Fitter:
    slip: float
    calls: Counter[int] = field(default_factory=Counter)

    async def complete(self, request: Request) -> Completion:
        self.calls[int(re.search(r"board (\d+)", request.history[1].content)[1])] += 1
        answer = self._judge if request.history[0].content == INSTRUCTIONS else self._act
        turn = answer(request.history, random.Random(request.seed))
        said = {"content": turn} if isinstance(turn, str) else {"tool_calls": (turn,)}
        return Completion(Message(role="assistant", **said), "stop", Usage(calls=1))

    async def aclose(self) -> None:
        pass

    def _act(self, history: tuple[Message, ...], rng: random.Random) -> ToolCall | str:
        spoken = (index for index, turn in enumerate(history) if turn.role == "assistant" and turn.content)
        signal = max(spoken, default=0)
        believed: dict[int, int] = {}
        for index, turn in enumerate(history):
            for made in turn.tool_calls:
                slot = made.arguments["slot"]
                if made.name == "remove":
                    believed.pop(slot)
                elif index > signal:
                    believed[slot] = slot
                elif history[index + 1].content == "ok":
                    believed[slot] = made.arguments["part"]
        slot = next((slot for slot in SLOTS if believed.get(slot) != slot), None)
        if slot is None:
            return "Done."
        if slot in believed:
            return call("remove", slot=slot)
        return call("fit", slot=slot, part=rng.choice([0, slot % 9 + 1]) if rng.random() < self.slip else slot)

    def _judge(self, chat: tuple[Message, ...], rng: random.Random) -> str:
        last_step = chat[1].content.rpartition("assistant:")[2]
        is_bad = len(set(re.findall(r"=(\d+)", last_step))) > 1
        if rng.random() < UNREADABLE:
            return "It is hard to say."
        return "bad: I took the wrong part." if rng.random() < (1 - MISSED if is_bad else FALSE_ALARM) else "good"


@dataclass(frozen=True)
class Cost:
    first_attempts_passed: float
    revised: int
    calls: list[int]
    """For each failed task, as is `steps`."""
    steps: list[int]


async def measure(pass_rate: float, settings: AgentRSettings, tasks: int, seed: int) -> Cost:
    model = Fitter(slip=1 - pass_rate ** (1 / len(SLOTS)))
    boards = [Task(id=number, prompt=f"Assemble board {number}.") for number in range(tasks)]
    runner = Runner(EnvironmentFactory(Assembly))
    with tempfile.TemporaryDirectory() as folder, Store.open(folder, "create") as store:
        job = Job(store.jobs.start("repair", {}, {}), store, runner, Agent(model, "fitter"), seed)
        await collect(job, boards, samples=1, faults=0, mistakes=0)
        failures = list(store.episodes(outcome="failed"))
        model.calls.clear()
        steps.clear()
        repairer = Repairer(job, {"agent-r": AgentR(settings)}, (), attempts=settings.pairs)
        cases = repairer.cases({failure.id: failure.task.family for failure in failures})
        await repairer.repair_all(cases)
    failed = [int(failure.task.id) for failure in failures]
    return Cost(
        first_attempts_passed=1 - len(failed) / tasks,
        revised=sum(case.accepted for case in cases),
        calls=[model.calls[task] for task in failed],
        steps=[steps[task] for task in failed],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pass-rates", type=float, nargs="+", default=[0.3, 0.1], help="the first has the targets")
    options = parser.parse_args()
    print(
        "| Policy passes | Search | Failed tasks | With a verified revision | Calls, mean (most) | Steps, mean (most) |"
    )
    print("|---|---|---|---|---|---|")
    met = []
    for pass_rate in options.pass_rates:
        budgeted, exhaustive = (
            asyncio.run(measure(pass_rate, AgentRSettings(exhaustive=flag), options.tasks, options.seed))
            for flag in (False, True)
        )
        for name, cost in (("default", budgeted), ("exhaustive", exhaustive)):
            spent = " | ".join(f"{fmean(counts):.0f} ({max(counts)})" for counts in (cost.calls, cost.steps))
            policy = f"{pass_rate:.0%} (drew {cost.first_attempts_passed:.0%})"
            print(f"| {policy} | {name} | {len(cost.calls)} | {cost.revised} | {spent} |")
        within = max(budgeted.calls) <= MAX_CALLS and max(budgeted.steps) <= MAX_STEPS
        met.append(within and budgeted.revised >= LEAST_YIELD * exhaustive.revised)
    targets = f"at most {MAX_CALLS} calls and {MAX_STEPS} steps on every task, and {LEAST_YIELD:.0%} of the yield"
    print(f"\nAt {options.pass_rates[0]:.0%}, {targets}: {'met' if met[0] else 'missed'}.")
    return 0 if met[0] else 1


if __name__ == "__main__":
    sys.exit(main())
