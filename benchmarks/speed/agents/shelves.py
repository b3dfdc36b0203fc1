"""The tasks and tools that each framework's script runs, and how a script is timed. It imports no framework."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

SYSTEM = " ".join(f"Rule {number}: aisle {7 * number} is counted on day {number % 5}." for number in range(40))
ANSWER = "Counted."
CONCURRENCY, MAX_TURNS = 32, 30


async def read_shelf(shelf: int) -> str:
    """List what a shelf holds.

    Args:
        shelf: The shelf's number.
    """
    return json.dumps({f"item {shelf}-{place}": shelf * place % 97 for place in range(12)})


async def find_item(name: str, aisle: int) -> str:
    """Find the shelf that holds an item.

    Args:
        name: The item's name.
        aisle: The aisle to search.
    """
    return f"{name} is on shelf {aisle + len(name)}."


TOOLS = [read_shelf, find_item]


def main(run: Callable[[list[str], str, Path], int]) -> None:
    """`run` takes the prompts, the endpoint and a folder. It gives the number of passes, which are then on disk."""
    url, episodes, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    run(["Warm up 0"], url, folder / "warm-up")  # so that no import is timed
    started, cpu_before = time.perf_counter(), time.process_time()
    passed = run([f"Count aisle {number}" for number in range(episodes)], url, folder / "run")
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    (folder / "timing.json").write_text(json.dumps([passed, seconds, cpu_seconds]))
