"""`bench score`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mulligan.core.errors import EnvError, MulliganError, ReplayError
from mulligan.core.model import Sampling
from mulligan.core.record import Record, digest
from mulligan.evaluation.bench.checks import Trial, mark, try_out
from mulligan.evaluation.bench.items import Item, read_items
from mulligan.evaluation.bench.sampling import Samples
from mulligan.evaluation.bench.scores import BenchScores, Graded, changes, summarise
from mulligan.evaluation.rates import Change
from mulligan.evaluation.results import Lineage
from mulligan.methods.job import for_each
from mulligan.pipeline.bench_options import ScoreOptions
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.commands.bench_build import items_file
from mulligan.pipeline.commands.evaluate import compared_roles, lineage_of, trained_tasks
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, concurrency_for, load_runner
from mulligan.pipeline.metering import Account
from mulligan.pipeline.roles import Role
from mulligan.rollout.branching import Runner
from mulligan.store import Store

log = logging.getLogger(__name__)


class ModelScores(BenchScores):
    model: str
    lineage: Lineage


class BenchScored(Record):
    items: int
    trained_on: int
    """Items that are left out, because a model or its ancestor trained on their tasks."""
    unreadable: int
    """Items that are left out, because their gold call cannot be read."""
    model: ModelScores
    baseline: ModelScores | None
    change: dict[str, dict[int, Change]]
    """In Repair@k, for "all" and for each perturbation."""


@command(ScoreOptions)
def bench_score(run: Path, options: ScoreOptions) -> BenchScored:
    """Measure Repair@k on a benchmark's items. With an environment, the answers are executed too."""
    return wait_for(_score(run, load_runner(options) if options.env else None, options))


async def _score(run: Path, runner: Runner | None, options: ScoreOptions) -> BenchScored:
    file = options.items or items_file(run, options.split)
    if not (options.items or file.exists()):
        raise MulliganError(f"{run} has no {options.split} items; run `mulligan bench build`, or pass --items FILE")
    roles = compared_roles(run, options)
    seen = trained_tasks(roles)
    given = read_items(file)
    readable = [item for item in given if not item.gold.malformed]
    unseen = [item for item in readable if item.task not in seen]
    if not unseen:
        raise MulliganError(f"no item of {file} has a readable gold turn and a task that is held out from training")
    tasks = set(list(dict.fromkeys(item.task for item in unseen))[: options.tasks])
    items = [item for item in unseen if item.task in tasks]

    with Store.open(run, "create") as store:
        if runner:
            _check_episodes(store, runner, items)
        sheets = []
        for role in roles:
            samples = await _sample(store, role, items, options)
            trials = await _execute(store, runner, items, samples, options) if runner else {}
            marks = ([mark(item, sample) for sample in samples.of(item) or ()] for item in items)
            sheets.append(
                [Graded(item, each, trials.get(item.id, ())) for item, each in zip(items, marks, strict=True)]
            )
    *baseline, model = (_scores(role, sheet, options.samples) for role, sheet in zip(roles, sheets, strict=True))
    return BenchScored(
        items=len(items),
        trained_on=len(readable) - len(unseen),
        unreadable=len(given) - len(readable),
        model=model,
        baseline=baseline[0] if baseline else None,
        change=changes(sheets[0], sheets[1], options.samples) if baseline else {},
    )


def _check_episodes(store: Store, runner: Runner, items: Sequence[Item]) -> None:
    for item in items:
        if not ((episode := store.episode(item.id)) and runner.factory.made(episode)):
            raise MulliganError(
                f"only items that {store.folder} built in {runner.factory.name} can be executed there; "
                "name the run and the environment that built them, or leave out --env"
            )


async def _sample(store: Store, role: Role, items: Sequence[Item], options: ScoreOptions) -> Samples:
    sampling = Sampling(temperature=options.temperature, top_p=options.top_p, max_tokens=options.max_tokens)
    work = digest(role.identity, sampling, options.seed)
    samples = Samples(store.folder / "bench" / "samples" / f"{work}.jsonl", items, options.samples)
    if samples.missing():
        account = Account(store, options, "bench", work)
        concurrency = concurrency_for(role, options)
        async with role.open() as model:
            decode = getattr(getattr(model, "renderer", None), "decode", None)
            await samples.draw(account.metered(role, model), sampling, options.seed, concurrency, decode)
        account.settle()
    return samples


async def _execute(
    store: Store, runner: Runner, items: Sequence[Item], samples: Samples, options: ScoreOptions
) -> dict[str, list[Trial]]:
    """An item on which the environment crashes has no trials."""
    trials: dict[str, list[Trial]] = {}
    crashes: list[str] = []

    async def execute(item: Item) -> None:
        episode, drawn = store.episode(item.id), samples.of(item) or []
        assert episode is not None
        try:
            distinct = {sample.message.to_json(): sample.message for sample in drawn if not sample.cut}
            tried = {key: await try_out(runner, episode, message) for key, message in distinct.items()}
        except ReplayError as error:
            raise MulliganError(f"the environment no longer gives an item's history ({error}); build anew") from error
        except EnvError as error:
            crashes.append(str(error))
            return
        trials[item.id] = [Trial() if sample.cut else tried[sample.message.to_json()] for sample in drawn]

    await for_each("execute", items, execute, options.concurrency or DEFAULT_CONCURRENCY)
    if crashes:
        log.warning("The answers to %d items could not be executed: %s", len(crashes), crashes[0])
    return trials


def _scores(role: Role, sheet: Sequence[Graded], samples: int) -> ModelScores:
    return ModelScores(
        **dict(summarise(sheet, samples)),
        model=role.name,
        lineage=lineage_of(role),
    )
