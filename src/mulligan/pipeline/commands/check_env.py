"""`check-env`: finds what would make an environment's examples or numbers untrustworthy, without a model."""

from collections.abc import AsyncIterator

from mulligan.core.errors import EnvError, ReplayError
from mulligan.core.files import parse
from mulligan.core.messages import ToolCall
from mulligan.core.record import Record
from mulligan.core.tasks import Task
from mulligan.core.tree import executed_calls
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.jobs import load_runner
from mulligan.pipeline.options import CheckOptions
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Conversation

BARE_CLAIM = "Done. The task was completed successfully."


class Problem(Record):
    check: str
    task: str = ""
    detail: str


class EnvReport(Record):
    environment: str
    train_tasks: int
    test_tasks: int
    checked: int
    with_reference: int
    """Only these tasks had their tools run."""
    problems: list[Problem]


def check_env(env: str | type, *, tasks: int = 20, allow_external: bool = False) -> EnvReport:
    """Try an environment's tools, verifier and reference solutions on `tasks` tasks of each split."""
    options = parse(CheckOptions, {"env": env, "tasks": tasks, "allow_external": allow_external})
    return wait_for(_check(load_runner(options), options.tasks))


async def _check(runner: Runner, count: int) -> EnvReport:
    train, test = runner.factory.tasks("train"), runner.factory.tasks("test")
    problems = [
        Problem(check="tasks", detail=f"there is no {split} task; the two splits need tasks that differ in content")
        for split, tasks in (("train", train), ("test", test))
        if not tasks
    ]
    with_reference: list[Task] = []

    async def examine(task: Task) -> None:
        try:
            findings = [finding async for finding in _check_verifier(runner, task)]
            if (await runner.brief(task)).reference:
                with_reference.append(task)
                findings += [finding async for finding in _check_reference(runner, task)]
        except EnvError as error:
            findings = [("crash", str(error))]
        problems.extend(Problem(check=check, task=task.id, detail=detail) for check, detail in findings)

    sample = train[:count] + test[:count]
    await for_each("check", sample, examine, concurrency=1)  # one at a time, so that a leak shows where it is
    return EnvReport(
        environment=runner.factory.name,
        train_tasks=len(train),
        test_tasks=len(test),
        checked=len(sample),
        with_reference=len(with_reference),
        problems=problems,
    )


async def _check_verifier(runner: Runner, task: Task) -> AsyncIterator[tuple[str, str]]:
    if await runner.passes_idle(task, (), ()):
        yield "verifier", "doing nothing passes"
        return
    async with runner.restored(task, (), ()) as session:
        await session.play(BARE_CLAIM)
        if (await session.judge("answered")).outcome == "passed":
            yield "verifier", f"saying {BARE_CLAIM!r} passes, with nothing done"


async def _check_reference(runner: Runner, task: Task) -> AsyncIterator[tuple[str, str]]:
    briefing = await runner.brief(task)
    reads = {tool.name for tool in briefing.tools if tool.effect == "read"}
    async with runner.restored(task, (), ()) as session:
        start, conversation = await session.snapshot(), Conversation(session, task, seed=0)
        for step in briefing.reference:
            before = await session.state()
            await conversation.follow([step])
            if isinstance(step, ToolCall) and step.name in reads and await session.state() != before:
                yield "effect", f'{step.name} changes the state; declare it with effect="write"'
        log, verdict = session.path, await session.judge("answered")

    for made in executed_calls(log):
        if made.error == "invalid":
            yield "reference", f"{made.call} gives: {made.result}"
    if isinstance(briefing.reference[-1], str) and verdict.outcome != "passed":
        yield "reference", f"the reference solution scores {verdict.score}, below the pass mark"

    for check, snapshot, fix in (
        ("replay", None, "keep all state in the instance, or hide clocks and random ids in normalize()"),
        *([("copy", start, "snapshot() and restore() must cover all the state")] if start else []),
    ):
        try:
            async with runner.restored(task, (), ()) as session:
                if snapshot:
                    await session.replay(log)
                    await session.restore(snapshot)
                await session.replay(log)
        except ReplayError as error:
            yield check, f"{error}; {fix}"
            return
