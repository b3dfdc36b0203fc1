"""`bench build`."""

from pathlib import Path

from mulligan.core.episode import FINISHED
from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.core.tasks import Split
from mulligan.evaluation.bench.building import Builder, Quota
from mulligan.evaluation.bench.items import write_items
from mulligan.methods.job import Job
from mulligan.methods.perturb.method import verified_passes
from mulligan.pipeline.bench_options import BuildOptions
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.commands.import_episodes import adopt_imports
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class BuiltSplit(Record):
    file: Path
    wanted: int
    items: int
    tasks: int
    by_perturbation: dict[str, Quota]
    unusable_tasks: dict[str, int]
    """Those that were tried and have no verified episode, by reason."""


class BenchBuilt(Record):
    job: str
    splits: dict[str, BuiltSplit]


def items_file(run: Path, split: Split) -> Path:
    return run / "bench" / f"{split}.jsonl"


@command(BuildOptions)
def bench_build(run: Path, options: BuildOptions) -> BenchBuilt:
    """Make training and held-out items by perturbing verified episodes. It needs no model."""
    return wait_for(_build(run, load_runner(options), options))


async def _build(run: Path, runner: Runner, options: BuildOptions) -> BenchBuilt:
    if options.split == "dev" and not runner.factory.tasks("dev", options.dev_share):
        raise MulliganError("no task is set aside for --split dev; pass --dev-share, such as 0.05")
    with Store.open(run, "create") as store:
        await adopt_imports(store, runner, options.concurrency)
        id = store.jobs.start("bench", {"environment": runner.factory.identity, "seed": options.seed}, {})
        job = Job(id, store, runner, None, options.seed, concurrency=options.concurrency or DEFAULT_CONCURRENCY)
        sizes: dict[Split, int] = {"train": options.train_items, options.split: options.test_items}
        splits = {
            split: await _build_split(job, split, size, options.dev_share) for split, size in sizes.items() if size
        }
    return BenchBuilt(job=id, splits=dict(splits))


async def _build_split(job: Job, split: Split, size: int, dev_share: float) -> BuiltSplit:
    store, factory = job.store, job.runner.factory
    if split == "train":
        barred, passes = store.held_out_tasks(), verified_passes(store, factory, dev_share)
    else:  # a task that has given an example or a rollout is no longer held out, whatever its split is now
        barred = {c.task for c in store.candidates() if c.review.rejection in (None, "on_policy_rollout")}
        passed = (e for method in ("import", "eval-clean") for e in store.episodes(method=method, split=split))
        passes = (e for e in passed if e.passed and factory.made(e) and e.verdict.stop_reason in FINISHED)
    tasks = [task for task in factory.tasks(split, dev_share) if task.fingerprint not in barred]
    first = dict(reversed([(episode.task.fingerprint, episode.id) for episode in passes]))
    builder = Builder(job, split, tasks, first)
    ids, quotas = await builder.build(size)
    if not ids:
        rejections = {kind: quota.rejections for kind, quota in quotas.items() if quota.rejections}
        raise MulliganError(
            f"none of the {len(tasks)} free {split} tasks gave an item ({dict(builder.unusable) | rejections}); "
            "a task needs a passing reference() with calls, or a verified pass in the run"
        )
    file = items_file(store.folder, split)
    write_items(file, filter(None, map(store.episode, ids)))
    return BuiltSplit(
        file=file,
        wanted=size,
        items=len(ids),
        tasks=len(builder.used),
        by_perturbation=quotas,
        unusable_tasks=builder.unusable,
    )
