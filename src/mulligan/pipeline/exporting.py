"""The `export` stage."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.files import write_whole
from mulligan.core.record import digest
from mulligan.data.examples import Funnel, load_example, select
from mulligan.data.formats import episode_row, openai_row
from mulligan.pipeline.command import command
from mulligan.pipeline.options import ExportOptions
from mulligan.store import Store


class Exported(Funnel):
    out: Path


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
                yield episode_row(episode, store.findings.diagnosis(episode.id))
        return
    for candidate, rejection in select(store, options.method):
        yield rejection or openai_row(load_example(store, candidate), provenance=options.provenance)
