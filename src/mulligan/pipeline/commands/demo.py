"""The whole loop on a small real model."""

import time
from pathlib import Path

from mulligan.core.files import write_whole
from mulligan.core.record import Record
from mulligan.core.tree import Path as Events
from mulligan.evaluation.results import Scores
from mulligan.pipeline.commands.run import Pipeline, RunResult
from mulligan.pipeline.commands.view import view
from mulligan.pipeline.config import load_config
from mulligan.pipeline.roles import require_local_extra
from mulligan.store import Store

CONFIG = Path(__file__).with_name("demo.toml")


class Specimen(Record):
    """A failure beside its repair."""

    method: str
    guidance: str
    branch: int
    failure: Events
    repair: Events


class DemoResult(Record):
    seed: int
    seconds: float
    """Of this command alone, so a resumed demo reports less than its whole cost."""
    before: dict[str, float | None]
    after: dict[str, float | None]
    details: RunResult
    specimen: Specimen | None
    report: Path


def demo(out: str | Path = "runs/demo", seed: int = 0) -> DemoResult:
    """Warm-start SmolLM2-135M, repair its failures, train on the repairs, and measure it before and after."""
    started = time.monotonic()
    require_local_extra()
    details = Pipeline(load_config(CONFIG).model_copy(update={"run": Path(out), "seed": seed})).run()
    assert details.evaluation.baseline is not None
    result = DemoResult(
        seed=seed,
        seconds=round(time.monotonic() - started, 1),
        before=_rates(details.evaluation.baseline),
        after=_rates(details.evaluation.model),
        details=details,
        specimen=_specimen(details),
        report=Path(out) / "report.html",
    )
    with write_whole(Path(out) / "results.json") as file:
        file.write(result.model_dump_json(indent=2) + "\n")
    view(out, out=result.report)
    return result


def _rates(scores: Scores) -> dict[str, float | None]:
    return {suite: score.rate for suite, score in scores.suites.items()}


def _specimen(details: RunResult) -> Specimen | None:
    """An accepted repair of a timed-out write if there is one, since a blind retry would do harm there."""
    with Store.open(details.run) as store:
        repairs = [
            repair
            for repair in store.episodes(job=details.rounds[0].repaired[0].job, method="sr", outcome="passed")
            if (review := store.review(repair.id)) and not review.rejection
        ]
        repairs.sort(key=lambda repair: all(fault.kind != "committed_timeout" for fault in repair.faults))
        for repair in repairs:
            if repair.parent and (failure := store.episode(repair.parent)):
                shown = repair.model_dump(include={"method", "guidance", "branch"})
                return Specimen(**shown, failure=failure.path, repair=repair.path)
    return None
