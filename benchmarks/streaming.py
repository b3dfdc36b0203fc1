"""Import, stats and export on a small corpus and a large one: their time must grow linearly, and their memory stay low.

The episodes are generated in tau-bench's format and at its size: one array, 27 messages and about 20 kB each, of which
a 6 kB policy is shared and the rest is the episode's own. Each command runs in its own process, start-up included.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MEMORY_LIMIT = 1e9
SLACK = 1.2
"""Ten times the episodes may take twelve times as long."""
WORDS = ["the", "flight", "seat", "booking", "refund", "cabin", "please", "confirm", "your", "change", "bag", "fare"]
PROSE = " ".join(random.Random(0).choices(WORDS, k=20_000))
COMMANDS = {
    "import": "done = mulligan.import_episodes('run', 'log.json').new",
    "stats": "done = mulligan.stats('run').episodes",
    "export openai": "done = mulligan.export('run', format='openai', recorded=True, out='chat.jsonl').candidates",
    "export episodes": "done = mulligan.export('run', format='episodes', out='episodes.jsonl').examples",
}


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


def measure(code: str, folder: Path, episodes: int) -> tuple[float, int]:
    """The seconds that a command takes, and its peak resident memory in bytes."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-c", f"import mulligan; {code}; assert done == {episodes}"], cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"this failed: {code}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_all(episodes: int, parent: Path | None) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory(dir=parent) as name:
        log = Path(name, "log.json")
        write_log(log, episodes)
        print(f"{episodes:,} episodes, {log.stat().st_size / episodes / 1000:.1f} kB each", file=sys.stderr)
        return {command: measure(code, Path(name), episodes) for command, code in COMMANDS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=5_400, help="episodes in the small corpus")
    parser.add_argument("--large", type=int, default=54_000, help="episodes in the large corpus")
    parser.add_argument("--folder", type=Path, help="where to work; it needs about 80 kB an episode")
    options = parser.parse_args()
    small, large = (measure_all(episodes, options.folder) for episodes in (options.small, options.large))

    print(f"| Command | {options.small:,} episodes | {options.large:,} episodes | Ratio | Peak memory |")
    print("|---|---|---|---|---|")
    allowed, missed = SLACK * options.large / options.small, []
    for command, (seconds, memory) in large.items():
        before = small[command][0]
        print(f"| {command} | {before:.1f} s | {seconds:.1f} s | {seconds / before:.1f} | {memory / 1e6:.0f} MB |")
        if seconds / before > allowed or memory > MEMORY_LIMIT:
            missed.append(command)
    if missed:
        sys.exit(f"over {allowed:.0f} times as long, or over 1 GB: {', '.join(missed)}")


if __name__ == "__main__":
    main()
