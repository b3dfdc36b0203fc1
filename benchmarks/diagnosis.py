"""How often diagnosis names the turn at which one mistake was planted.

python -m benchmarks.diagnosis [--episodes 500] [--seed 0]

Each episode fills an order of two to four lines, in any order and with harmless extra reads, some of which fail.
One mistake is made at a random turn and executed, and the agent carries on from whatever it got. Half of the mistakes
raise no tool error.
"""

import argparse
import asyncio
import random
import tempfile
from collections import Counter
from dataclasses import dataclass

from mulligan import Task, ToolEnvironment, ToolError, call, tool
from mulligan.core.episode import Origin
from mulligan.core.messages import Message
from mulligan.diagnosis.investigation import Investigator
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.branching import Runner
from mulligan.store import Store

SILENT = ("wrong quantity", "wrong bin", "wrong item looked up", "write repeated", "wrong tool", "wrong answer")
LOUD = ("unknown item", "unknown bin", "argument missing", "unknown tool", "unreadable call")


class Depot(ToolEnvironment):
    """Find each item's bin, pick the quantity asked for, and report the total picked."""

    @classmethod
    def tasks(cls, split):
        return []

    def __init__(self, task):
        self.task, self.bins, self.picked = task, task.data["bins"], Counter()

    @tool(effect="read")
    def locate(self, item: str) -> str:
        """The bin that holds an item."""
        if item not in self.bins:
            raise ToolError("unknown_item")
        return self.bins[item]

    @tool(effect="read")
    def opening_hours(self) -> str:
        """When the depot is open."""
        return "8 to 17"

    @tool(effect="write")
    def pick(self, bin: str, quantity: int) -> str:
        """Take items from a bin."""
        return self._move(bin, quantity)

    @tool(effect="write")
    def put_back(self, bin: str, quantity: int) -> str:
        """Return items to a bin."""
        return self._move(bin, -quantity)

    def _move(self, bin, quantity):
        if bin not in self.bins.values():
            raise ToolError("unknown_bin")
        self.picked[bin] += quantity
        return "ok"

    def verify(self, answer):
        wanted = {self.bins[item]: quantity for item, quantity in self.task.data["lines"].items()}
        return self.picked == wanted and answer == report(sum(wanted.values()))

    def reference(self):
        lines = self.task.data["lines"]
        pairs = [(call("locate", item=i), call("pick", bin=self.bins[i], quantity=q)) for i, q in lines.items()]
        return [*(step for pair in pairs for step in pair), report(sum(lines.values()))]


def report(total):
    return f"Picked {total} in all."


def new_task(rng):
    items, bins = rng.sample(range(100, 900), 8), rng.sample(range(10, 90), 8)
    bins = {f"I{item}": f"B{bin}" for item, bin in zip(items, bins, strict=True)}
    lines = {item: rng.randint(1, 9) for item in list(bins)[: rng.randint(2, 4)]}
    prompt = "Pick " + " and ".join(f"{quantity} of {item}" for item, quantity in lines.items()) + "."
    return Task(id=prompt, prompt=prompt, data={"bins": bins, "lines": lines})


@dataclass
class Turn:
    step: object
    planted: bool = False


def line_with_mistake(kind, item, quantity, bins, spare):
    """The turns for one line. An agent whose lookup failed has no bin to pick from."""
    look, take = Turn(call("locate", item=item)), {"bin": bins[item], "quantity": quantity}
    unreadable = Message(role="assistant", content=f"<tool_call>pick {bins[item]} {quantity}", malformed="not JSON")
    return {
        "wrong quantity": [look, Turn(call("pick", **take | {"quantity": quantity + 1}), True)],
        "wrong bin": [look, Turn(call("pick", **take | {"bin": bins[spare]}), True)],
        "wrong item looked up": [
            Turn(call("locate", item=spare), True),
            Turn(call("pick", **take | {"bin": bins[spare]})),
        ],
        "write repeated": [look, Turn(call("pick", **take)), Turn(call("pick", **take), True)],
        "wrong tool": [look, Turn(call("put_back", **take), True)],
        "unknown item": [Turn(call("locate", item=item[:-1]), True)],
        "unknown bin": [look, Turn(call("pick", **take | {"bin": bins[item][:-1]}), True)],
        "argument missing": [look, Turn(call("pick", bin=bins[item]), True)],
        "unknown tool": [look, Turn(call("take", **take), True)],
        "unreadable call": [look, Turn(unreadable, True)],
    }.get(kind, [look, Turn(call("pick", **take))])


def script(task, kind, rng):
    bins, lines = task.data["bins"], task.data["lines"]
    spare, *others = [item for item in bins if item not in lines]
    victim = rng.choice(list(lines))
    queues = [line_with_mistake(kind if i == victim else None, i, q, bins, spare) for i, q in lines.items()]
    harmless = [call("opening_hours"), call("locate", item="I999"), *(call("locate", item=item) for item in others)]
    queues += [[Turn(read)] for read in rng.sample(harmless, rng.randint(1, 3))]
    turns = []
    while queues := [queue for queue in queues if queue]:
        turns.append(rng.choice(queues).pop(0))
    wrong_answer = kind == "wrong answer"
    return [*turns, Turn(report(sum(lines.values()) + wrong_answer), wrong_answer)]


def measure(episodes, seed):
    with tempfile.TemporaryDirectory() as folder, Store.open(folder, "create") as store:
        return asyncio.run(count_hits(store, episodes, seed))


async def count_hits(store, episodes, seed):
    """Hits by kind of mistake and by way of diagnosing."""
    runner, rng = Runner(EnvironmentFactory(Depot)), random.Random(seed)
    hits = {kind: Counter() for kind in SILENT + LOUD}
    for number in range(episodes):
        task, kind = new_task(rng), rng.choice(LOUD if number % 2 else SILENT)
        async with runner.restored(task, (), ()) as session:
            for turn in script(task, kind, rng):
                if turn.planted:
                    planted = len(session.path)
                await (session.act(turn.step, "script") if isinstance(turn.step, Message) else session.play(turn.step))
            path, verdict = session.path, await session.judge("answered")
        assert verdict.outcome == "failed"
        assert any(event.error for event in path[planted + 1 : planted + 2]) == (kind in LOUD)
        guesses = {"first turn": 2, "last turn": len(path) - 1}
        for name, environment in {"with reference": runner, "without": None}.items():
            origin = Origin(id=f"{name} {number}", job="", method="collect", task=task, split="train")
            found = await Investigator(store, environment).diagnose(runner.episode(origin, None, verdict, path=path))
            guesses[name] = found and found.message_index
        hits[kind].update(["episodes", *(name for name, guess in guesses.items() if guess == planted)])
        hits[kind]["unknown"] += guesses["without"] is None
    return hits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    hits = measure(**vars(parser.parse_args()))
    groups = {"no tool error": SILENT, "tool error": LOUD, "all": SILENT + LOUD}
    totals = {name: sum((hits[kind] for kind in kinds), Counter()) for name, kinds in groups.items()}
    columns = ["with reference", "without", "unknown", "first turn", "last turn"]
    print(f"{'mistake':22}{'episodes':>9}" + "".join(f"{column:>16}" for column in columns))
    for name, count in (hits | totals).items():
        shares = (count[column] / max(count["episodes"], 1) for column in columns)
        print(f"{name:22}{count['episodes']:>9}" + "".join(f"{share:>16.1%}" for share in shares))
    print('"unknown" is how often diagnosis without the reference names no turn.')


if __name__ == "__main__":
    main()
