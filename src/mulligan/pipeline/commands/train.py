"""The `train` stage: from a run's examples or pairs to a checkpoint with its lineage."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mulligan.core.errors import MulliganError
from mulligan.core.train_settings import TrainSettings
from mulligan.data.examples import Funnel
from mulligan.models.lineage import FILE_NAME, Lineage, local_identity, read_lineage
from mulligan.pipeline.calling import command
from mulligan.pipeline.roles import require_local_extra, run_address
from mulligan.pipeline.train_options import TrainOptions
from mulligan.store import Store

if TYPE_CHECKING:
    from mulligan.models.rendering import Renderer
    from mulligan.pipeline.courses import Course


class Trained(Funnel):
    """For DPO, the examples are pairs."""

    out: Path
    training: dict[str, Any]
    """Steps, losses, token counts and seconds."""
    objective: str = "sft"
    chats: Funnel | None = None
    """What became of the chats that were drawn from the chat data."""


@command(TrainOptions)
def train(run: Path, options: TrainOptions) -> Trained:
    """Fine-tune a model on the run's examples or preference pairs, and save an ordinary Hugging Face checkpoint."""
    return train_round(run, options)


def train_round(
    run: Path, options: TrainOptions, jobs: Collection[str] = (), earlier: Collection[str] = (), rehearse: int = 0
) -> Trained:
    """Trains on the examples of `jobs`, or of the whole run, and on `rehearse` of those of the `earlier` jobs."""
    require_local_extra()
    from mulligan.models.rendering import Renderer
    from mulligan.pipeline.courses import Planner

    with Store.open(run, "write") as store:
        base = str(options.model or _run_model(run))
        renderer = Renderer.load(base)
        planner = Planner(store, renderer, options, jobs, earlier, rehearse)
        course = planner.dpo() if options.objective == "dpo" else planner.sft()

        settings = TrainSettings(**options.model_dump(include=set(TrainSettings.model_fields)))
        identity = {**settings.identity(), "model": local_identity(base), **course.identity, "round": len(earlier)}
        job = store.jobs.start("train", identity, {"model": base})
        out = options.out or run / "checkpoints" / job[:12]
        lineage = read_lineage(out)
        if lineage is None or lineage.id != job:
            lineage = _fit(base, renderer, course, settings, job, run / "training" / job, out)
        return Trained(
            **dict(course.funnel), out=out, training=lineage.training, objective=options.objective, chats=course.chats
        )


def _fit(
    base: str, renderer: "Renderer", course: "Course", settings: TrainSettings, job: str, state_dir: Path, out: Path
) -> Lineage:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MulliganError(f"{out} already holds something else; give --out a new folder")
    draft = out.resolve().with_name(f".{out.resolve().name}.partial")
    draft.mkdir(parents=True, exist_ok=True)
    result = course.train(base, settings=settings, state_dir=state_dir, out=draft)
    renderer.save(draft)
    ancestor = read_lineage(base)
    tasks = course.tasks | set(ancestor.tasks if ancestor else ())
    lineage = Lineage(format=1, id=job, base=base, tasks=sorted(tasks), training=result.model_dump(mode="json"))
    (draft / FILE_NAME).write_text(lineage.to_json(), "utf-8")
    draft.replace(out)
    shutil.rmtree(state_dir, ignore_errors=True)
    return lineage


def _run_model(run: Path) -> str:
    address = run_address(run)
    if "base_url" in address:
        raise MulliganError("the run's model is served, so its weights are not here; pass --model NAME_OR_FOLDER")
    return str(address["model"])
