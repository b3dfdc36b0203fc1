"""The stages that need no model: `diagnose`, `audit`, `stats` and `export`."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.files import write_whole
from mulligan.core.record import Record, digest
from mulligan.data.audit import Violation, audit_by_replay, audit_log
from mulligan.data.examples import Funnel, load_example, select
from mulligan.data.formats import episode_row, openai_row
from mulligan.data.stats import Stats, compute_stats
from mulligan.diagnosis import rules
from mulligan.methods.job import for_each
from mulligan.pipeline.command import command, wait_for
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.pipeline.options import EnvOptions, ExportOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Diagnosed(Record):
    failures: int
    causes: dict[str, int]


class Audit(Record):
    episodes: int
    replayed: int
    violations: list[Violation]


class Exported(Funnel):
    out: Path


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
        store.add_diagnosis(id, found, used_environment=briefing is not None)
        kept = store.diagnosis(id)
        causes[kept.cause if kept else "unknown"] += 1

    with Store.open(run, "write") as store:
        failures = store.episode_ids(job=job, method="collect", outcome="failed")
        await for_each("diagnose", failures, examine, concurrency or DEFAULT_CONCURRENCY)
    return Diagnosed(failures=len(failures), causes=dict(sorted(causes.items(), key=lambda item: (-item[1], item[0]))))


@command(EnvOptions)
def audit(run: Path, options: EnvOptions) -> Audit:
    """Check the run against the guarantees. With an environment, every example is replayed too."""
    return wait_for(_audit(run, load_runner(options) if options.env else None, options.concurrency))


async def _audit(run: Path, runner: Runner | None, concurrency: int | None) -> Audit:
    violations: list[Violation] = []
    replayed: list[str] = []

    async def examine(id: str) -> None:
        episode, review = store.episode(id), store.review(id)
        assert episode is not None
        found = list(audit_log(store, episode, review, held_out))
        if runner and review and not review.rejection:
            found += [violation for violation in await audit_by_replay(runner, episode) if violation not in found]
            replayed.append(id)
        violations.extend(found)

    with Store.open(run) as store:
        held_out = store.held_out_tasks() | {t.fingerprint for t in (runner.factory.tasks("test") if runner else ())}
        episodes = store.episode_ids()
        await for_each("audit", episodes, examine, concurrency or DEFAULT_CONCURRENCY)
        lost = {candidate.id for candidate in store.candidates() if not candidate.review.rejection} - set(episodes)
    violations += [Violation(guarantee="nothing_vanishes", episode=id, detail="its episode is gone") for id in lost]
    return Audit(episodes=len(episodes), replayed=len(replayed), violations=sorted(violations, key=str))


def stats(run: str | Path) -> Stats:
    """Count the run's episodes, causes, examples and rejections."""
    with Store.open(run) as store:
        return compute_stats(store)


@command(ExportOptions)
def export(run: Path, options: ExportOptions) -> Exported:
    """Write the run's examples, or its episodes, as JSON Lines."""
    fates: Counter[str | None] = Counter()
    with Store.open(run) as store:
        if options.out.exists() and not (options.overwrite or _receipt(run, options.out).exists()):
            raise MulliganError(f"{options.out} exists and is no export of this run; pass --overwrite to replace it")
        with write_whole(options.out) as file:
            for row in _rows(store, options):
                fates[row if isinstance(row, str) else None] += 1
                if not isinstance(row, str):
                    file.write(json.dumps(row) + "\n")
    with suppress(OSError):  # someone else's run may be read-only
        _receipt(run, options.out).parent.mkdir(exist_ok=True)
        _receipt(run, options.out).touch()
    return Exported(**dict(Funnel.of(fates)), out=options.out)


def _receipt(run: Path, file: Path) -> Path:
    """Marks a file as written by an export and not touched since, so that exporting again may replace it."""
    status = file.stat()
    return run / "exports" / digest(file.resolve(), status.st_size, status.st_mtime_ns)


def _rows(store: Store, options: ExportOptions) -> Iterator[dict[str, Any] | str]:
    """A row, or the reason why a candidate has none."""
    if options.format == "episodes":
        for episode in store.episodes():
            if not options.method or episode.method in options.method:
                yield episode_row(episode, store.diagnosis(episode.id))
        return
    for candidate, rejection in select(store, options.method):
        yield rejection or openai_row(load_example(store, candidate), provenance=options.provenance)
