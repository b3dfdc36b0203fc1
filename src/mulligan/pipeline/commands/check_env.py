"""`check-env`: finds what would make an environment's examples or numbers untrustworthy, without a model."""

from mulligan.core.errors import EnvError
from mulligan.core.files import parse
from mulligan.core.record import Record
from mulligan.core.tasks import Task
from mulligan.envs.loading import EnvironmentFactory
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.checks.duplicates import NearDuplicate, near_duplicates
from mulligan.pipeline.checks.power import DetectableGain, detectable_gain
from mulligan.pipeline.checks.reference import ReferenceCheck
from mulligan.pipeline.checks.verifier import check_verifier
from mulligan.pipeline.jobs import load_runner
from mulligan.pipeline.options import CheckOptions
from mulligan.rollout.branching import Runner

_ORIGINAL_CHANGED = (
    "an original database, folder or file changed during the check; "
    "unless another program did it, a tool reaches the original and not the episode's copy"
)


class Problem(Record):
    check: str
    task: str = ""
    detail: str


class EnvReport(Record):
    environment: str
    train_tasks: int
    dev_tasks: int
    test_tasks: int
    detectable: DetectableGain
    near_duplicates: list[NearDuplicate]
    """Likely, not certain, so they are no `problems`."""
    checked: int
    with_reference: int
    """Only these tasks had their tools run."""
    problems: list[Problem]


def check_env(env: str | type, *, tasks: int = 20, allow_external: bool = False) -> EnvReport:
    """Try an environment's tools, verifier and reference solutions on `tasks` tasks of each split."""
    options = parse(CheckOptions, {"env": env, "tasks": tasks, "allow_external": allow_external})
    runner = load_runner(options)
    identity = runner.factory.identity
    report = wait_for(_check(runner, options.tasks))
    if EnvironmentFactory(runner.factory.cls).identity != identity:
        report.problems.insert(0, Problem(check="original", detail=_ORIGINAL_CHANGED))
    return report


async def _check(runner: Runner, count: int) -> EnvReport:
    train, dev, test = runner.factory.tasks("train"), runner.factory.tasks("dev"), runner.factory.tasks("test")
    problems = [
        Problem(check="tasks", detail=f"there is no {split} task; the two splits need tasks that differ in content")
        for split, tasks in (("train", train), ("test", test))
        if not tasks
    ]
    with_reference: list[Task] = []
    references = ReferenceCheck(runner)

    async def examine(task: Task) -> None:
        try:
            findings = [finding async for finding in check_verifier(runner, task)]
            if (briefing := await runner.brief(task)).reference:
                with_reference.append(task)
                findings += [finding async for finding in references.check(task, briefing)]
        except EnvError as error:
            findings = [("crash", str(error))]
        problems.extend(Problem(check=check, task=task.id, detail=detail) for check, detail in findings)

    sample = train[:count] + dev[:count] + test[:count]
    await for_each("check", sample, examine, concurrency=1)  # one at a time, so that a leak shows where it is
    return EnvReport(
        environment=runner.factory.name,
        train_tasks=len(train),
        dev_tasks=len(dev),
        test_tasks=len(test),
        detectable=detectable_gain(test),
        near_duplicates=near_duplicates({"train": train, "dev": dev, "test": test}),
        checked=len(sample),
        with_reference=len(with_reference),
        problems=problems,
    )
