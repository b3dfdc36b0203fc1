"""`mulligan --help`, and the commands that read a whole run, whose time must grow linearly and whose memory stay low.

The episodes are generated in tau-bench's format and at its size: one array, 27 messages and about 20 kB each, of which
a 6 kB policy is shared and the rest is the episode's own. Each command runs in its own process, start-up included. The
temporary folder needs about 80 kB an episode.
"""

import json
import random
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.speed.comparison import Comparison, MismatchError, NotRunError

EPISODES, HELP_RUNS = 54_000, 9
WORDS = ["the", "flight", "seat", "booking", "refund", "cabin", "please", "confirm", "your", "change", "bag", "fare"]
PROSE = " ".join(random.Random(0).choices(WORDS, k=20_000))
COMMANDS = {  # each with the field of its result that counts the episodes
    "import run log.json": "new",
    "stats run": "episodes",
    "export run --format openai --recorded --out chat.jsonl": "candidates",
    "export run --format episodes --out episodes.jsonl": "examples",
}
TARGETS = {"stats run": "2 s"}
# A child's peak memory starts at that of its parent, so a small process stands between this one and the command.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def episode(number: int) -> dict[str, Any]:
    rng = random.Random(number)

    def prose(length: int) -> str:
        start = rng.randrange(len(PROSE) - length)
        return f"{rng.getrandbits(48):x} {PROSE[start : start + length]}"

    messages: list[dict[str, Any]] = [{"role": "system", "content": PROSE[:6000]}]
    actions = []
    for turn in range(6):
        name = "get_booking" if turn < 4 else "change_booking"
        arguments = {"booking_id": f"{rng.getrandbits(32):X}", "cabin": rng.choice(WORDS)}
        call = {
            "id": f"call_{turn}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        record = json.dumps({f"leg_{leg}": prose(130) for leg in range(7)})
        actions += [{"name": name, "kwargs": arguments}] * (turn >= 4)
        messages += [
            {"role": "user", "content": prose(150)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "name": name, "content": record},
            {"role": "assistant", "content": prose(550)},
        ]
    messages += [{"role": "user", "content": prose(60)}, {"role": "assistant", "content": prose(120)}]
    reward = float(rng.random() < 0.42)
    info = {"task": {"actions": actions, "instruction": prose(400)}, "reward_info": {"reward": reward}}
    return {"task_id": number // 4, "trial": number % 4, "reward": reward, "info": info, "traj": messages}


def write_log(file: Path, episodes: int) -> None:
    with file.open("w", encoding="utf-8") as stream:
        for number in range(episodes):
            stream.write(("," if number else "[") + json.dumps(episode(number)))
        stream.write("]")


def measure(command: str, folder: Path) -> Measured:
    arguments = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "mulligan", *command.split()]
    child = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, text=True)
    if child.returncode:
        raise NotRunError(f"`mulligan {command}` failed")
    output, seconds, memory = child.stdout.rsplit(maxsplit=2)
    return Measured(float(seconds), int(memory) * (1 if sys.platform == "darwin" else 1024), output)


def measure_all(episodes: int) -> dict[str, Measured]:
    with tempfile.TemporaryDirectory() as folder:
        write_log(Path(folder, "log.json"), episodes)
        measured = {command: measure(f"{command} --json", Path(folder)) for command in COMMANDS}
    for command, field in COMMANDS.items():
        if (count := json.loads(measured[command].output)[field]) != episodes:
            raise MismatchError(f"`mulligan {command}` counted {count} of {episodes} episodes")
    return measured


def help_page(options: Namespace) -> Iterator[Comparison]:
    seconds = median(measure("--help", Path()).seconds for _ in range(HELP_RUNS))
    yield Comparison("`mulligan --help`", "", "0.3 s", seconds, None, f"the median of {HELP_RUNS} runs")


def large_run(options: Namespace) -> Iterator[Comparison]:
    episodes = max(10, round(EPISODES * options.scale))
    small, large = measure_all(episodes // 10), measure_all(episodes)
    for command, (seconds, peak_bytes, _) in large.items():
        note = f"{seconds / small[command].seconds:.1f} times as long as on a tenth; {peak_bytes / 1e6:.0f} MB at most"
        work = f"`mulligan {command}` on {episodes:,} episodes"
        yield Comparison(work, "", TARGETS.get(command, "none"), seconds, None, note)


ROWS: dict[str, Callable[[Namespace], Iterable[Comparison]]] = {"help": help_page, "large-run": large_run}
