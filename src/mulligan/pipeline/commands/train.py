"""The `train` stage: from a run's examples, pairs or live rollouts to a checkpoint with its lineage."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.launch import require_one_process
from mulligan.data.examples import Funnel
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.roles import require_local_extra, run_address
from mulligan.pipeline.train_options import TrainOptions
from mulligan.store import Store


class Trained(Funnel):
    """For DPO the examples are pairs, and for GRPO rollouts."""

    out: Path
    log: Path
    """A folder that holds `steps.jsonl`, with each step's figures."""
    training: dict[str, Any]
    """Steps, losses, metrics, token counts and seconds."""
    objective: str = "sft"
    chats: Funnel | None = None
    """What became of the chats that were drawn from the chat data."""


@command(TrainOptions)
def train(run: Path, options: TrainOptions) -> Trained:
    """Fine-tune a model by SFT, DPO or GRPO, and save an ordinary Hugging Face checkpoint.

    Under `accelerate launch`, SFT and DPO use every rank. Only the main one opens the run, and all get the result.
    """
    require_local_extra()
    if options.objective == "grpo":
        require_one_process("on-policy training")
    from mulligan.training.ranks import together

    return together(partial(train_round, run, options))


def train_round(
    run: Path, options: TrainOptions, jobs: Collection[str] = (), earlier: Collection[str] = (), rehearse: int = 0
) -> Trained:
    """Trains on what `jobs` gave, or the whole run, and on `rehearse` examples of the `earlier` jobs."""
    require_local_extra()
    base = str(options.model or _run_model(run))
    if options.objective == "grpo":
        return _on_policy(run, base, options)
    from mulligan.models.rendering import Renderer
    from mulligan.pipeline.courses import Planner
    from mulligan.pipeline.fitting import Fit

    with Store.open(run, "write") as store:
        planner = Planner(store, Renderer.load(base), options, jobs, earlier, rehearse)
        course = planner.dpo() if options.objective == "dpo" else planner.sft()
        fit = Fit.start(planner, course, base, round=len(earlier))
        lineage = fit.checkpoint.finished() or fit.run()
    places = {"out": fit.checkpoint.out, "log": fit.checkpoint.log}
    return Trained(
        **dict(course.funnel), **places, training=lineage.training, objective=options.objective, chats=course.chats
    )


def _on_policy(run: Path, base: str, options: TrainOptions) -> Trained:
    from mulligan.pipeline.on_policy import train_on_policy

    checkpoint, lineage = wait_for(train_on_policy(run, base, options))
    fates = {None: "rollouts", "equal_rewards": "replaced", "unscored": "unscored"}
    counts = Counter({fate: int(sum(m[name] for m in lineage.training["metrics"])) for fate, name in fates.items()})
    places = {"out": checkpoint.out, "log": checkpoint.log}
    return Trained(**dict(Funnel.of(+counts)), **places, training=lineage.training, objective="grpo")


def _run_model(run: Path) -> str:
    address = run_address(run)
    if "base_url" in address:
        raise MulliganError("the run's model is served, so its weights are not here; pass --model NAME_OR_FOLDER")
    return str(address["model"])
