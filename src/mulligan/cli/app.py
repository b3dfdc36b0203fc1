"""The commands."""

import logging
import os
import re
import sys
from itertools import count
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

import mulligan
from mulligan.cli import bench, lessons
from mulligan.cli.calling import Flat, Json, Run, do, keywords_of
from mulligan.cli.text import printable
from mulligan.core.errors import LimitError, MulliganError
from mulligan.pipeline import options
from mulligan.pipeline.data_options import AuditOptions, ExportOptions, ImportOptions
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.model_options import Limits
from mulligan.pipeline.train_options import TrainOptions
from mulligan.pipeline.view_options import ViewOptions

app = App(
    name="mulligan",
    help=mulligan.__doc__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_order = count()


@app.command(sort_key=next(_order))
def demo(*, out: Path = Path("runs/demo"), seed: int = 0, json: Json = False) -> None:
    """Run the whole loop on a small real model, and write OUT/results.json."""
    do("demo", json, out=out, seed=seed)


@app.command(sort_key=next(_order))
def init(folder: Path = Path(), /, *, json: Json = False) -> None:
    """Write a working environment and a mulligan.toml to edit."""
    do("init", json, folder)


@app.command(sort_key=next(_order))
def install(*benchmarks: str, json: Json = False) -> None:
    """Install the packages that public benchmarks need."""
    do("install", json, *benchmarks)


@app.command(sort_key=next(_order))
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
    sys.exit(bool(do("check_env", json, env, tasks=tasks, allow_external=allow_external).problems))


@app.command(sort_key=next(_order))
def run(
    config: Path = Path("mulligan.toml"), /, *, given: Annotated[Limits | None, Flat] = None, json: Json = False
) -> None:
    """Run every stage, for as many rounds as the config says."""
    do("run", json, config, **keywords_of(given))


@app.command(sort_key=next(_order))
def collect(run: Run, /, *, given: Annotated[options.CollectOptions | None, Flat] = None, json: Json = False) -> None:
    """Run the agent on train tasks, and store every episode."""
    do("collect", json, run, **keywords_of(given))


@app.command(name="import", sort_key=next(_order))
def import_episodes(
    run: Run, /, *files: Path, given: Annotated[ImportOptions | None, Flat] = None, json: Json = False
) -> None:
    """Store the episodes in your agent's logs. With --env, replay them."""
    do("import_episodes", json, run, *files, **keywords_of(given))


@app.command(sort_key=next(_order))
def diagnose(run: Run, /, *, given: Annotated[options.DiagnoseOptions | None, Flat] = None, json: Json = False) -> None:
    """Find each failure's first wrong turn and its cause, and group them by pattern."""
    do("diagnose", json, run, **keywords_of(given))


@app.command(sort_key=next(_order))
def label(run: Run, file: Path, /, *, json: Json = False) -> None:
    """Load a person's outcomes, wrong turns and vetoes from CSV or JSON Lines."""
    do("label", json, run, file)


@app.command(sort_key=next(_order))
def skills(run: Run, /, *, given: Annotated[options.SkillsOptions | None, Flat] = None, json: Json = False) -> None:
    """Mine skills from failures and successes, and measure their lift."""
    do("skills", json, run, **keywords_of(given))


@app.command(sort_key=next(_order))
def repair(run: Run, /, *, given: Annotated[options.RepairOptions | None, Flat] = None, json: Json = False) -> None:
    """Branch from each failure, and keep the verified repairs."""
    do("repair", json, run, **keywords_of(given))


@app.command(sort_key=next(_order))
def reflect(run: Run, /, *, given: Annotated[options.ReflectOptions | None, Flat] = None, json: Json = False) -> None:
    """Run Reflexion on an environment's tasks, beside plain retries."""
    do("reflect", json, run, **keywords_of(given))


app.command(lessons.app)
app.command(bench.app)


@app.command(sort_key=next(_order))
def audit(run: Run, /, *, given: Annotated[AuditOptions | None, Flat] = None, json: Json = False) -> None:
    """Check the guarantees, by replay too if given --env, and count personal data. Exits with 1 if one is broken."""
    sys.exit(bool(do("audit", json, run, **keywords_of(given)).violations))


@app.command(sort_key=next(_order))
def stats(run: Run, /, *, json: Json = False) -> None:
    """Count episodes, causes, examples and rejections."""
    do("stats", json, run)


@app.command(sort_key=next(_order))
def show(run: Run, episode: str | None = None, /, *, json: Json = False) -> None:
    """Print an episode with its diagnosis and repairs. The default is the first failure."""
    do("show", json, run, episode)


@app.command(sort_key=next(_order))
def export(run: Run, /, *, given: Annotated[ExportOptions, Flat], json: Json = False) -> None:
    """Write the examples, or every episode, as JSON Lines."""
    do("export", json, run, **keywords_of(given))


@app.command(sort_key=next(_order))
def train(run: Run, /, *, given: Annotated[TrainOptions | None, Flat] = None, json: Json = False) -> None:
    """Fine-tune a model on the examples."""
    do("train", json, run, **keywords_of(given))


@app.command(name="eval", sort_key=next(_order))
def evaluate(run: Run, /, *, given: Annotated[EvalOptions | None, Flat] = None, json: Json = False) -> None:
    """Measure success, recovery and bad habits, and compare models or prompts. Exits with 1 if a threshold fails."""
    do("evaluate", json, run, **keywords_of(given))


@app.command(sort_key=next(_order))
def compare(config: Path = Path("mulligan.toml"), /, *, json: Json = False) -> None:
    """Train with several methods and their controls under the same caps, and evaluate each."""
    do("compare", json, config)


@app.command(sort_key=next(_order))
def view(run: Run, /, *, given: Annotated[ViewOptions | None, Flat] = None, json: Json = False) -> None:
    """Write the run's report, as one HTML file that works offline."""
    do("view", json, run, **keywords_of(given))


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    log = logging.getLogger("mulligan")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    try:
        app(
            _with_default_hook(sys.argv[1:] if arguments is None else arguments), exit_on_error=False, print_error=False
        )
    except (MulliganError, CycloptsError, OSError) as error:
        print(f"mulligan: {printable(' '.join(_explain(error).split()))}", file=sys.stderr)
        sys.exit(3 if isinstance(error, LimitError) else 2)
    except KeyboardInterrupt:
        print("mulligan: stopped; the same command resumes", file=sys.stderr)
        sys.exit(130)


def _with_default_hook(arguments: list[str]) -> list[str]:
    """`--redact` may stand alone, and the parser has no flags with an optional value."""
    return [
        "--redact=builtin" if word == "--redact" and not re.fullmatch(r"builtin|.+(\.py|:\w+)", after) else word
        for word, after in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def _explain(error: Exception) -> str:
    if isinstance(error.__cause__, ValidationError) and isinstance(error, CycloptsError):
        problem = error.__cause__.errors()[0]
        flag = "".join(f"--{name}: ".replace("_", "-") for name in problem["loc"][:1])
        return flag + problem["msg"].removeprefix("Value error, ")
    return str(error)
