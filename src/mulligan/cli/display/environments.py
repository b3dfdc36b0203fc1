"""What `init` wrote, and what `check-env` found."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    first_lines,
)
from mulligan.pipeline.commands.check_env import EnvReport
from mulligan.pipeline.commands.init import Scaffolded


@parts.register
def _(result: EnvReport) -> Parts:
    yield f"{result.environment} has {result.train_tasks} train and {result.test_tasks} test tasks."
    if result.with_reference < result.checked:
        yield f"{result.checked - result.with_reference} of those tried have no reference(), so no tool ran on them."
    yield f"Tried {result.checked}: {len(result.problems)} problems."
    yield from first_lines(f"{p.check}: {p.task and f'task {p.task}: '}{p.detail}" for p in result.problems)


@parts.register
def _(result: Scaffolded) -> Parts:
    yield f"Wrote {', '.join(map(str, result.files))}. Next: mulligan run {result.files[-1]}"
