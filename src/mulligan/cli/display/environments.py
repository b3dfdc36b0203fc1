"""What `init` wrote, and what `check-env` found."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    first_lines,
)
from mulligan.pipeline.checks.power import DetectableGain
from mulligan.pipeline.commands.check_env import EnvReport
from mulligan.pipeline.commands.init import Scaffolded


@parts.register
def _(result: EnvReport) -> Parts:
    dev = f", {result.dev_tasks} dev" if result.dev_tasks else ""
    yield f"{result.environment} has {result.train_tasks} train{dev} and {result.test_tasks} test tasks."
    yield _sensitivity(result.detectable)
    twins = result.near_duplicates
    yield f"Near-duplicates across splits: {len(twins)}.{' Give each pair one group.' if twins else ''}"
    yield from first_lines(f"{d.split} task {d.task} is like {d.twin_split} task {d.twin}" for d in twins)
    if result.with_reference < result.checked:
        yield f"{result.checked - result.with_reference} of those tried have no reference(), so no tool ran on them."
    yield f"Tried {result.checked}: {len(result.problems)} problems."
    yield from first_lines(f"{p.check}: {p.task and f'task {p.task}: '}{p.detail}" for p in result.problems)


def _sensitivity(found: DetectableGain) -> str:
    gain = f"can show a gain of {100 * found.gain:.1f} points or more" if found.gain else "is too small to show a gain"
    return (
        f"The test set, of {found.groups} independent groups, {gain} (paired, at the {found.level:.0%} level with "
        f"{found.power:.0%} power, if {found.newly_failing:.0%} of tasks newly fail and a group's tasks move together)."
    )


@parts.register
def _(result: Scaffolded) -> Parts:
    yield f"Wrote {', '.join(map(str, result.files))}. Next: mulligan run {result.files[-1]}"
