"""The results of `bench`, for a person at a terminal."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.evaluation import LINEAGE
from mulligan.cli.display.formatting import change_cell, count_list, share_cell, table_of
from mulligan.pipeline.commands.bench_build import BenchBuilt
from mulligan.pipeline.commands.bench_score import BenchScored


@parts.register
def _(result: BenchBuilt) -> Parts:
    for split, built in result.splits.items():
        quotas = built.by_perturbation
        rows = ([kind, quota.wanted, quota.items, count_list(quota.rejections)] for kind, quota in quotas.items())
        yield table_of([split, "wanted", "items", "rejections"], rows)
        yield f"Wrote {built.items} {split} items from {built.tasks} tasks to {built.file}."
        if short := [kind for kind, quota in quotas.items() if quota.items < quota.wanted]:
            yield f"That is {built.wanted - built.items} short: the tasks allow no more of {', '.join(short)}."
        if built.unusable_tasks:
            yield f"Tasks without a verified episode: {count_list(built.unusable_tasks)}"


@parts.register
def _(result: BenchScored) -> Parts:
    models = [scores for scores in (result.baseline, result.model) if scores]
    rows = []
    for name, by_k in result.model.repair.items():
        for k in by_k:
            change = change_cell(result.change.get(name, {}).get(k))
            rows.append([f"Repair@{k}, {name}", *(share_cell(model.repair[name][k]) for model in models), change])
    for check in result.model.checks:
        rows.append([check.replace("_", " "), *(share_cell(model.checks.get(check)) for model in models), ""])
    columns = [f"{result.items} items", *(["before", "after", "change"] if result.baseline else ["share"])]
    yield table_of(columns, (row[: len(columns)] for row in rows))
    yield "Each share has its 95% interval by task, then the items scored of those planned."
    yield "Repair@k covers the items whose gold turn has calls. The others are under `answers`."
    yield from (f"{model.model} {LINEAGE[model.lineage]}" for model in models if model.lineage in LINEAGE)
    if result.trained_on:
        yield f"{result.trained_on} items are left out, because a model was trained on their tasks."
    if result.unreadable:
        yield f"{result.unreadable} items are left out, because their gold call cannot be read."
