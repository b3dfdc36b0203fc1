"""The commands. Each calls the Python function of its name, and shows the result."""

import logging
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter
from pydantic import BaseModel, ValidationError

import mulligan
from mulligan.core.errors import MulliganError
from mulligan.pipeline import options

app = App(
    name="mulligan",
    help=mulligan.__doc__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
Run = Annotated[Path, Parameter(help="The run's folder.")]
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]
Flat = Parameter(name="*")


@app.command(sort_key=0)
def demo(*, out: Path = Path("runs/demo"), seed: int = 0, json: Json = False) -> None:
    """Run the whole loop on a small real model, and write OUT/results.json."""
    _do("demo", json, out=out, seed=seed)


@app.command(sort_key=1)
def init(folder: Path = Path(), /, *, json: Json = False) -> None:
    """Write a working environment and a mulligan.toml to edit."""
    _do("init", json, folder)


@app.command(sort_key=2)
def check_env(env: str, /, *, tasks: int = 20, allow_external: bool = False, json: Json = False) -> None:
    """Test an environment without a model. Exits with 1 if it finds a problem.

    Parameters
    ----------
    env
        A built-in name, file.py:Class or module:Class.
    tasks
        How many tasks of each split to try.
    allow_external
        Let tools that change the world run.
    """
    sys.exit(bool(_do("check_env", json, env, tasks=tasks, allow_external=allow_external).problems))


@app.command(sort_key=3)
def run(config: Path = Path("mulligan.toml"), /, *, json: Json = False) -> None:
    """Run every stage, for as many rounds as the config says."""
    _do("run", json, config)


@app.command(sort_key=4)
def collect(run: Run, /, *, given: Annotated[options.CollectOptions | None, Flat] = None, json: Json = False) -> None:
    """Run the agent on train tasks, and store every episode."""
    _do("collect", json, run, **_keywords(given))


@app.command(sort_key=5)
def diagnose(run: Run, /, *, given: Annotated[options.EnvOptions | None, Flat] = None, json: Json = False) -> None:
    """Find each failure's first wrong turn and its cause."""
    _do("diagnose", json, run, **_keywords(given))


@app.command(sort_key=6)
def repair(run: Run, /, *, given: Annotated[options.RepairOptions | None, Flat] = None, json: Json = False) -> None:
    """Branch from each failure, and keep the verified repairs."""
    _do("repair", json, run, **_keywords(given))


@app.command(sort_key=7)
def audit(run: Run, /, *, given: Annotated[options.EnvOptions | None, Flat] = None, json: Json = False) -> None:
    """Check the guarantees, by replay too if given --env. Exits with 1 if one is broken."""
    sys.exit(bool(_do("audit", json, run, **_keywords(given)).violations))


@app.command(sort_key=8)
def stats(run: Run, /, *, json: Json = False) -> None:
    """Count episodes, causes, examples and rejections."""
    _do("stats", json, run)


@app.command(sort_key=9)
def export(run: Run, /, *, given: Annotated[options.ExportOptions, Flat], json: Json = False) -> None:
    """Write the examples, or every episode, as JSON Lines."""
    _do("export", json, run, **_keywords(given))


@app.command(sort_key=10)
def train(run: Run, /, *, given: Annotated[options.TrainOptions | None, Flat] = None, json: Json = False) -> None:
    """Fine-tune a model on the examples."""
    _do("train", json, run, **_keywords(given))


@app.command(name="eval", sort_key=11)
def evaluate(run: Run, /, *, given: Annotated[options.EvalOptions | None, Flat] = None, json: Json = False) -> None:
    """Measure success and recovery on held-out tasks."""
    _do("evaluate", json, run, **_keywords(given))


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    log = logging.getLogger("mulligan")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (MulliganError, CycloptsError, OSError) as error:
        from mulligan.cli.text import printable

        print(f"mulligan: {printable(' '.join(_explain(error).split()))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("mulligan: stopped; the same command resumes", file=sys.stderr)
        sys.exit(130)


def _keywords(given: BaseModel | None) -> dict[str, Any]:
    return {name: getattr(given, name) for name in given.model_fields_set} if given else {}


def _do(function: str, as_json: bool, *arguments: object, **keywords: object) -> Any:
    with redirect_stdout(sys.stderr):  # whatever an environment prints must not spoil the JSON
        result = getattr(mulligan, function)(*arguments, **keywords)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from mulligan.cli.display import show

        show(result)
    return result


def _explain(error: Exception) -> str:
    if isinstance(error.__cause__, ValidationError) and isinstance(error, CycloptsError):
        problem = error.__cause__.errors()[0]
        flag = "".join(f"--{name}: ".replace("_", "-") for name in problem["loc"][:1])
        return flag + problem["msg"].removeprefix("Value error, ")
    return str(error)
