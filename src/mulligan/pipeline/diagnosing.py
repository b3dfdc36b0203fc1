"""The `diagnose` stage."""

from collections import Counter
from pathlib import Path

from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.record import Record
from mulligan.diagnosis import rules
from mulligan.methods.job import for_each
from mulligan.pipeline.command import command, wait_for
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.pipeline.options import EnvOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Diagnosed(Record):
    failures: int
    causes: dict[str, int]


@command(EnvOptions)
def diagnose(run: Path, options: EnvOptions) -> Diagnosed:
    """Find each failure's first wrong turn and its cause. With an environment, its reference solutions are used."""
    runner = load_runner(options) if options.env else None
    return wait_for(diagnose_round(run, runner, options.concurrency))


async def diagnose_round(
    run: Path, runner: Runner | None, concurrency: int | None, job: str | None = None
) -> Diagnosed:
    causes: Counter[str] = Counter()

    async def examine(id: str) -> None:
        failure = store.episode(id)
        assert failure is not None
        try:
            briefing = await runner.brief(failure.task) if runner and runner.factory.made(failure) else None
        except EnvError as error:
            raise MulliganError(f"the environment crashed on task {failure.task.id}: {error}") from error
        found = rules.diagnose(failure.path, briefing.reference_calls if briefing else ())
        store.findings.add_diagnosis(id, found)
        kept = store.findings.diagnosis(id)
        causes[kept.cause if kept else "unknown"] += 1

    with Store.open(run, "write") as store:
        failures = store.episode_ids(job=job, method="collect", outcome="failed")
        await for_each("diagnose", failures, examine, concurrency or DEFAULT_CONCURRENCY)
    return Diagnosed(failures=len(failures), causes=dict(sorted(causes.items(), key=lambda item: (-item[1], item[0]))))


async def diagnose_failures(store: Store, runner: Runner, failures: list[str]) -> None:
    for id in failures:
        failure = store.episode(id)
        assert failure is not None
        store.findings.add_diagnosis(
            id, rules.diagnose(failure.path, (await runner.brief(failure.task)).reference_calls)
        )
