"""An evaluation."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    change_cell,
    rate_cell,
    table_of,
)
from mulligan.evaluation.rates import Rate
from mulligan.pipeline.commands.evaluate import Evaluation

LINEAGE = {
    "unknown": "is served, so its lineage is unknown: it may have been trained on these tasks.",
    "none recorded": "has no record of training by Mulligan.",
}


@parts.register
def _(result: Evaluation) -> Parts:
    models = [scores for scores in (result.baseline, result.model) if scores]
    rows = []
    for suite, score in result.model.suites.items():
        if score.planned:
            suites = [model.suites[suite] for model in models]
            change = [change_cell(result.change.get(suite))] if result.baseline else []
            rows.append([suite.replace("_", " "), *map(rate_cell, suites), *change])
            for kind in score.by_kind:
                parts = (each.by_kind.get(kind, Rate.of([])) for each in suites)
                rows.append([f"  {kind}", *(f"  {part.passed}/{part.scored}" for part in parts)])
    columns = ["before", "after", "change"] if result.baseline else ["passed"]
    yield table_of([f"{result.tasks} {result.split} tasks", *columns], rows)
    yield "Each rate has its 95% interval, then passed/scored of planned."
    yield from (f"{model.model} {LINEAGE[model.lineage]}" for model in models if model.lineage in LINEAGE)
    if result.trained_on:
        yield f"{result.trained_on} tasks are left out, because a model was trained on them."
