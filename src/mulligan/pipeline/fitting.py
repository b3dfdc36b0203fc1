"""The `train` stage: from a run's examples to a checkpoint with its lineage."""

import random
import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.tokens import TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.core.tree import messages_of
from mulligan.data.examples import Funnel, load_example, select
from mulligan.models.lineage import FILE_NAME, Lineage, local_identity, read_lineage
from mulligan.pipeline.command import command
from mulligan.pipeline.options import TrainOptions
from mulligan.pipeline.roles import require_local_extra, run_address
from mulligan.store import Candidate, Store

if TYPE_CHECKING:
    from mulligan.models.rendering import Renderer


class Trained(Funnel):
    out: Path
    training: dict[str, Any]
    """Steps, losses, token counts and seconds."""


@command(TrainOptions)
def train(run: Path, options: TrainOptions) -> Trained:
    """Fine-tune a model on the run's examples, and save an ordinary Hugging Face checkpoint."""
    return train_round(run, options)


def train_round(
    run: Path, options: TrainOptions, jobs: Collection[str] = (), earlier: Collection[str] = (), rehearse: int = 0
) -> Trained:
    """Trains on the examples of `jobs`, or of the whole run, and on `rehearse` of those of the `earlier` jobs."""
    require_local_extra()
    from mulligan.models.rendering import Renderer

    with Store.open(run, "write") as store:
        base = str(options.model or _run_model(run))
        renderer = Renderer.load(base)
        fates = list(select(store, options.method, jobs))
        if earlier:
            rehearsed = sorted((c for c, rejection in select(store, jobs=earlier) if not rejection), key=_by_content)
            fates += [(c, None) for c in random.Random(options.seed).sample(rehearsed, min(rehearse, len(rehearsed)))]
        chosen = sorted((candidate for candidate, rejection in fates if not rejection), key=_by_content)
        rendered = [(candidate, _tokens(store, candidate, renderer)) for candidate in chosen]
        examples = [(candidate, rows) for candidate, rows in rendered if not isinstance(rows, str)]
        rejections = [why for _, why in [*fates, *rendered] if isinstance(why, str)]
        funnel = Funnel.of(Counter(rejections) + Counter({None: len(examples)}))
        if not examples:
            raise MulliganError(f"{run} has no examples to train on (rejected: {funnel.rejections}); repair some first")

        settings = TrainSettings(**options.model_dump(include=set(TrainSettings.model_fields)))
        identity = {"model": local_identity(base), "examples": digest([c.content for c, _ in examples])}
        job = store.start_job("train", settings.identity() | identity | {"round": len(earlier)}, {"model": base})
        out = options.out or run / "checkpoints" / job[:12]
        lineage = read_lineage(out)
        if lineage is None or lineage.id != job:
            lineage = _fit(base, renderer, examples, settings, job, run / "training" / job, out)
        result = Trained(**dict(funnel), out=out, training=lineage.training)
        store.finish_job(job, result)
        return result


def _fit(
    base: str,
    renderer: "Renderer",
    examples: list[tuple[Candidate, TokenExample]],
    settings: TrainSettings,
    job: str,
    state_dir: Path,
    out: Path,
) -> Lineage:
    from mulligan.training import train_sft

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MulliganError(f"{out} already holds something else; give --out a new folder")
    draft = out.resolve().with_name(f".{out.resolve().name}.partial")
    draft.mkdir(parents=True, exist_ok=True)
    result = train_sft(base, [rows for _, rows in examples], settings, state_dir=state_dir, out=draft)
    renderer.save(draft)
    ancestor = read_lineage(base)
    tasks = {candidate.task for candidate, _ in examples} | set(ancestor.tasks if ancestor else ())
    lineage = Lineage(format=1, id=job, base=base, tasks=sorted(tasks), training=result.model_dump(mode="json"))
    (draft / FILE_NAME).write_text(lineage.to_json(), "utf-8")
    draft.replace(out)
    shutil.rmtree(state_dir, ignore_errors=True)
    return lineage


def _tokens(store: Store, candidate: Candidate, renderer: "Renderer") -> TokenExample | str:
    """The example's rows, or the reason why this model cannot learn from it."""
    from mulligan.models.rendering import RenderError

    path = load_example(store, candidate).episode.path
    try:
        rows = renderer.rows(messages_of(path), path[0].tools, candidate.review.trained)
    except RenderError:
        return "template_cannot_hold_it"
    too_long = renderer.context_length and any(len(row.ids) > renderer.context_length for row in rows)
    return "too_long" if too_long else rows


def _run_model(run: Path) -> str:
    address = run_address(run)
    if "base_url" in address:
        raise MulliganError("the run's model is served, so its weights are not here; pass --model NAME_OR_FOLDER")
    return str(address["model"])


def _by_content(candidate: Candidate) -> str:
    """An order that depends on neither timing nor ids, so that a seed gives the same batches."""
    return candidate.content or ""
