"""Run Mulligan and its peers side by side, check that they computed the same thing, and print a Markdown table.

Nothing else should be running: a busy core slows torch far more than twofold.
"""

import argparse
import os
import pkgutil
import platform
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks import speed
from benchmarks.speed.comparison import Comparison, MismatchError, NotRunError
from mulligan.models.engine.loading import default_device, fast_dtype

COLUMNS = ("Work", "Peer", "Target", "Mulligan", "The peer", "Ratio", "Note")


def find_rows() -> dict[str, Callable[[argparse.Namespace], Iterable[Comparison]]]:
    names = [module.name for module in pkgutil.iter_modules(speed.__path__) if module.name != "__main__"]
    modules = [import_module(f"{speed.__name__}.{name}") for name in names]
    return {name: row for module in modules for name, row in getattr(module, "ROWS", {}).items()}


def machine() -> str:
    device, processor = default_device(), platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    hardware = f"{torch.cuda.get_device_name()}, with " if device.type == "cuda" else ""
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl"))
    return (
        f"{hardware}{torch.get_num_threads()} of {os.cpu_count()} cores of {processor}, in {fast_dtype(device)}. "
        f"Python {platform.python_version()}, {versions}."
    )


def cells(row: Comparison) -> tuple[str, ...]:
    peer = (f"{row.peer_seconds:.2f} s", f"{row.peer_seconds / row.our_seconds:.2f}x") if row.peer_seconds else ("", "")
    return row.work, row.peer, row.target, f"{row.our_seconds:.2f} s", *peer, row.note


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    rows = find_rows()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)}; the default is all")
    parser.add_argument("--data", type=Path, help="the folder with tau2's recorded results")
    parser.add_argument("--demo", type=Path, help="the folder of a `mulligan demo` run")
    parser.add_argument("--peers", type=Path, help="the Python of an environment with inspect-ai and verifiers")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of each row")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"there is no row {unknown[0]}; choose among {', '.join(rows)}")
    if options.scale <= 0:
        parser.error("--scale must be above 0")

    print(machine(), end="\n\n")
    show(*COLUMNS)
    show(*["---"] * len(COLUMNS))
    mismatched = False
    for name in options.rows or rows:
        try:
            with redirect_stdout(sys.stderr):
                comparisons = list(rows[name](options))
        except (NotRunError, MismatchError) as error:
            mismatched |= isinstance(error, MismatchError)
            show(name, *[""] * (len(COLUMNS) - 2), f"No result: {error}")
        else:
            for comparison in comparisons:
                show(*cells(comparison))
    sys.exit(mismatched)


if __name__ == "__main__":
    main()
