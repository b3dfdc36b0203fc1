"""The `import` stage."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mulligan.core.episode import Episode, Review
from mulligan.core.errors import EnvError, MulliganError
from mulligan.core.files import parse
from mulligan.core.personal import STAND_IN
from mulligan.core.progress import progress
from mulligan.core.redaction import Redactor
from mulligan.data.importers import JOINED, Found, Skip, read_episodes
from mulligan.data.importers.matching import TaskIndex
from mulligan.data.review import review_log
from mulligan.data.stats import Outcomes
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.data_options import ImportOptions
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.rollout.branching import Runner
from mulligan.rollout.reproducing import NotReproducedError, reproduce
from mulligan.store import Store
from mulligan.store.jobs import job_id

log = logging.getLogger(__name__)


class Imported(Outcomes):
    """The outcomes are those of the files' episodes, new or not, after any replay."""

    job: str
    records: int
    """Each is an episode or is skipped."""
    new: int
    """Episodes that the run did not hold yet."""
    formats: dict[str, int]
    skipped: dict[str, int]
    skips: list[Skip]
    """Where each skipped record is, but for requests that a later one carries on."""
    replay: dict[str, int]
    """With an environment, the run's imported episodes: `reproduced`, or the reason why not."""


def import_episodes(run: str | Path, *files: str | Path, **keywords: Any) -> Imported:
    """Store the episodes in other agents' logs. With `env`, replay them, so that they can be repaired.

    The keywords are `env`, `redact`, `allow_external` and `concurrency`.
    """
    options, paths = parse(ImportOptions, keywords), [Path(file) for file in files]
    _check_files(paths)
    runner = load_runner(options) if options.env else None
    redact = Redactor.named(options.redact)
    with Store.open(run, "create") as store:
        intake = _Intake(store, _start_job(store, redact), redact)
        store.add_all(intake.new_episodes(paths))
        replay = wait_for(adopt_imports(store, runner, options.concurrency, redact)) if runner else {}
        outcomes = Counter(store.outcome(id) or "" for id in intake.ids)
    return Imported(
        **dict(Outcomes.of(outcomes)),
        job=intake.job,
        records=len(intake.ids) + intake.skipped.total(),
        new=intake.new,
        formats=dict(intake.formats.most_common()),
        skipped=dict(intake.skipped.most_common()),
        skips=intake.skips,
        replay=replay,
    )


def _start_job(store: Store, redact: Redactor | None) -> str:
    """Under another redaction the same logs would be stored again, and raw ones would lie beside redacted ones."""
    settings = {"redact": redact.name} if redact else {}
    earlier = next(store.episodes(method="import"), None)
    if earlier and earlier.job != job_id("import", settings):
        was = (
            "without --redact"
            if earlier.job == job_id("import", {})
            else f"with {'another ' if redact else ''}--redact"
        )
        raise MulliganError(f"{store.folder} holds logs imported {was}; import these in the same way, or to a new run")
    return store.jobs.start("import", settings, {})


async def adopt_imports(
    store: Store, runner: Runner, concurrency: int | None, redact: Redactor | None = None
) -> dict[str, int]:
    """Replay the imported episodes that are still only recorded. The store must be open for writing.

    Counts all the run's imported episodes, as `reproduced` or by the reason why not.
    """
    fates: Counter[str] = Counter()
    tasks = TaskIndex(runner.factory)

    async def adopt(episode: Episode) -> None:
        try:
            matches = tasks.matches(episode.task)
        except EnvError as error:
            raise NotReproducedError("environment_error", str(error)) from error
        if episode.split != "test" and any(match.is_held_out for match in matches):  # even if unsure, or not reproduced
            episode = episode.model_copy(update={"split": "test"})
            store.hold_out(episode, review_log(episode, hidden=""))
        if (is_redacted := episode.job != job_id("import", {})) and any(
            STAND_IN.search(event.to_json()) for event in episode.path
        ):
            raise NotReproducedError("redacted", "the environment does not know its stand-ins")
        if len(matches) != 1:
            raise NotReproducedError("ambiguous_task" if matches else "unknown_task")
        episode = await reproduce(runner, episode, matches[0].task)
        if is_redacted and (redact or Redactor())(episode) != episode:
            raise NotReproducedError("redacted", "the environment's task holds personal data, which would be stored")
        store.add(episode, review_log(episode, hidden=""))

    async def examine(id: str) -> None:
        episode = store.episode(id)
        assert episode is not None
        try:
            if episode.recorded:
                await adopt(episode)
            fates["reproduced"] += 1
        except NotReproducedError as error:
            if not fates[error.reason]:
                log.info("The first %s is in %s. %s", error.reason, episode.source, _sentence(str(error)))
            fates[error.reason] += 1

    await for_each("replay", store.episode_ids(method="import"), examine, concurrency or DEFAULT_CONCURRENCY)
    return dict(sorted(fates.items(), key=lambda fate: (-fate[1], fate[0])))


def _sentence(detail: str) -> str:
    return detail[:1].upper() + detail[1:]


def _check_files(files: Sequence[Path]) -> None:
    if not files:
        raise MulliganError("no log was named; give one or more files after the run's folder")
    for file in files:
        if file.is_dir():
            raise MulliganError(f"{file} is a folder; name the files in it, as in {file / '*.json'}")
        if not file.exists():
            raise MulliganError(f"there is no file {file}; check the path")


@dataclass
class _Intake:
    """Keeps count of what the files hold, while their episodes stream past."""

    store: Store
    job: str
    redact: Redactor | None
    ids: list[str] = field(default_factory=list)
    new: int = 0
    formats: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    skips: list[Skip] = field(default_factory=list)

    def new_episodes(self, files: Sequence[Path]) -> Iterator[tuple[Episode, Review]]:
        with progress("import", sum(file.stat().st_size for file in files), unit="B") as bar:
            bar.unit_scale = True
            for file in files:
                episodes, skips = len(self.ids), len(self.skips)
                for record in read_episodes(file, self.job, bar.update, self.redact):
                    self._count(record)
                    if isinstance(record, Found) and self.store.outcome(record.episode.id) is None:
                        self.new += 1
                        yield record.episode, review_log(record.episode, hidden="")
                if len(self.ids) == episodes:
                    raise _nothing_in(file, self.skips[skips:])

    def _count(self, record: Found | Skip) -> None:
        if isinstance(record, Found):
            self.ids.append(record.episode.id)
            self.formats[record.format] += 1
        else:
            self.skipped[record.reason] += 1
            if record.reason != JOINED:
                self.skips.append(record)


def _nothing_in(file: Path, skips: Sequence[Skip]) -> MulliganError:
    cause = f"{skips[0].place}: {' '.join(skips[0].detail.split())}" if skips else f"{file} holds no records"
    return MulliganError(f'{cause}; give a log of conversations, such as one {{"messages": [...]}} a line')
