"""`mulligan bench`."""

from typing import Annotated

from cyclopts import App, Parameter

from mulligan.cli.calling import Flat, Json, Run, do, keywords_of
from mulligan.pipeline.bench_options import BuildOptions, ScoreOptions

app = App(
    name="bench",
    help="Build and score a benchmark of perturbed episodes.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


@app.command(sort_key=0)
def build(run: Run, /, *, given: Annotated[BuildOptions | None, Flat] = None, json: Json = False) -> None:
    """Make training and held-out items by perturbing verified episodes."""
    do("bench_build", json, run, **keywords_of(given))


@app.command(sort_key=1)
def score(run: Run, /, *, given: Annotated[ScoreOptions | None, Flat] = None, json: Json = False) -> None:
    """Measure Repair@k on the run's items, or on Tool-Reflection-Bench's rows."""
    do("bench_score", json, run, **keywords_of(given))
