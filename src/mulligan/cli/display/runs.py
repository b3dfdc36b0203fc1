"""A whole run, and the demo."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    dialogue,
    funnel_table,
    outcome_line,
)
from mulligan.cli.display.spending import estimate_parts
from mulligan.data.examples import Funnel
from mulligan.pipeline.commands.demo import DemoResult
from mulligan.pipeline.commands.run import RunResult
from mulligan.pipeline.estimates.result import Estimate


@parts.register
def _(result: RunResult) -> Parts:
    funnels: dict[str, Funnel] = {}
    for number, round in enumerate(result.rounds, 1):
        yield f"Round {number}: {outcome_line(round.collected)}"
        funnels |= {f"{number} {name}": f for repaired in round.repaired for name, f in repaired.by_method.items()}
    yield funnel_table("round, method", funnels)
    yield from parts(result.evaluation)
    yield from parts(result.exported)
    if trained := result.on_policy or result.rounds[-1].trained:
        yield f"The checkpoint is {trained.out}"


@parts.register
def _(result: DemoResult) -> Parts:
    if sample := result.specimen:
        yield "\nOne repaired episode\n"
        yield from dialogue(sample.repair[: sample.branch], start=1)
        yield "\nThe model went on like this, and failed:"
        yield from dialogue(sample.failure, sample.branch)
        yield f"\nTold in private {sample.guidance!r}, it did this, which passed and is trained on without the advice:"
        yield from dialogue(sample.repair, sample.branch)
        yield ""
    yield from parts(result.details)
    yield f"Took {result.seconds / 60:.1f} minutes. The figures are in {result.details.run / 'results.json'}"


parts.register(Estimate, estimate_parts)
