"""A checkpoint served by llama.cpp, beside the same checkpoint in the embedded engine, task by task on `warehouse`.

It needs `llama-server` on PATH and the `gguf` package. It exits with 1 if a suite differs by more than 5 points.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import mulligan
from mulligan.cli.display import display
from mulligan.models.lineage import local_identity
from tests.support.gguf_file import write_gguf
from tests.support.real_servers import llama_server

TOLERANCE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a checkpoint of SmolLM2, such as the demo's")
    parser.add_argument("--run", type=Path, default=Path("runs/served"), help="it resumes from here")
    parser.add_argument("--tasks", type=int, default=120)
    parser.add_argument("--slots", type=int, default=1, help="requests to batch; each slot prefills the tools anew")
    parser.add_argument("--threads", type=int, default=2, help="of the server")
    options = parser.parse_args()
    settings = {"env": "warehouse", "tasks": options.tasks, "max_turns": 5, "max_tokens": 56}
    embedded = {"name": str(options.checkpoint), "local": True}
    name = local_identity(str(options.checkpoint))

    started = time.monotonic()
    mulligan.evaluate(options.run, model=embedded, **settings)
    embedded_seconds = time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        converted = write_gguf(options.checkpoint, Path(folder) / "model.gguf")
        with llama_server(converted, context=1024, slots=options.slots, threads=options.threads) as url:
            started = time.monotonic()
            served = {"model": f"GGUF of {name}", "base_url": url, "concurrency": options.slots}
            result = mulligan.evaluate(options.run, baseline=embedded, **served, **settings)
            served_seconds = time.monotonic() - started

    print("`before` is the embedded engine, and `after` is llama.cpp with float32 weights.")
    display(result)
    print(f"Seconds a task: {embedded_seconds / result.tasks:.1f} embedded, {served_seconds / result.tasks:.1f} served")
    unscored = any(suite.scored < suite.planned for suite in result.model.suites.values())
    sys.exit(unscored or any(round(abs(change.difference), 9) > TOLERANCE for change in result.change.values()))


if __name__ == "__main__":
    main()
