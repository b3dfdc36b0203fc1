"""A verifier must ask for the work."""

from collections.abc import AsyncIterator

from mulligan.core.tasks import Task
from mulligan.rollout.branching import Runner

BARE_CLAIM = "Done. The task was completed successfully."


async def check_verifier(runner: Runner, task: Task) -> AsyncIterator[tuple[str, str]]:
    if await runner.passes_idle(task, (), ()):
        yield "verifier", "doing nothing passes"
        return
    async with runner.restored(task, (), ()) as session:
        await session.play(BARE_CLAIM)
        verdict = await session.judge("answered")
    if verdict.outcome == "passed":
        yield "verifier", f"saying {BARE_CLAIM!r} passes, with nothing done"
