"""A whole run, and the demo."""

from collections import Counter

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    change_cell,
    count_list,
    dialogue,
    funnel_table,
    outcome_line,
    table_of,
)
from mulligan.cli.display.spending import estimate_parts
from mulligan.data.examples import Funnel
from mulligan.evaluation.rates import Change
from mulligan.pipeline.commands.demo import DemoResult
from mulligan.pipeline.commands.run import RunResult
from mulligan.pipeline.estimates.result import Estimate
from mulligan.pipeline.patching.choosing import Patch


@parts.register
def _(result: RunResult) -> Parts:
    funnels: dict[str, Funnel] = {}
    for number, round in enumerate(result.rounds, 1):
        yield f"Round {number}: {outcome_line(round.collected)}"
        funnels |= {f"{number} {name}": f for repaired in round.repaired for name, f in repaired.by_method.items()}
    if funnels:
        yield funnel_table("round, method", funnels)
    yield from parts(result.evaluation)
    yield from parts(result.exported)
    if trained := result.on_policy or result.rounds[-1].trained:
        yield f"The checkpoint is {trained.out}"
    if result.prompt_patch:
        yield from _patch_parts(result.prompt_patch, result.evaluation.overall)


def _patch_parts(patch: Patch, gain: Change | None) -> Parts:
    rows = [
        [line.text, f"{lift.with_skill} to {lift.without_skill} of {lift.failures}", change_cell(line.dev), line.fate]
        for line in patch.lines
        if (lift := line.lift)
    ]
    if rows:
        yield table_of(["line", "train failures mended, with and without", "change on dev", "fate"], rows)
    if untried := Counter(line.fate for line in patch.lines if not line.lift):
        yield f"Lines that were not tried: {count_list({str(fate): count for fate, count in untried.items()})}."
    if not patch.file:
        reason = "No line helped on both train and dev tasks" if patch.failures else "No train task failed"
        yield f"{reason}, so no patch was written. The figures above are for the current prompt."
        return
    yield f"\n{patch.text}\n\nThe patch is in {patch.file}"
    if gain is None:
        yield "No test episode was scored both with and without it, so its gain is unknown."
        return
    low, high = gain.interval
    verdict = "It helps." if low > 0 else "It does harm." if high < 0 else "That does not show that it helps."
    yield f"On the test tasks it changes success by {change_cell(gain)} points. {verdict}"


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
    yield f"The report is {result.report}"


parts.register(Estimate, estimate_parts)
