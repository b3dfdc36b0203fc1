"""A warm start that is repeated until success on dev tasks stops rising."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mulligan.evaluation.rates import Rate
from mulligan.evaluation.suites import Plan
from mulligan.models.rendering import Renderer
from mulligan.pipeline.comparison.results import Stint
from mulligan.pipeline.comparison.settings import LevelOff
from mulligan.pipeline.comparison.trainees import Trainee
from mulligan.pipeline.courses import Planner
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.train_options import TrainOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Levelling:
    run: Path
    runner: Runner
    settings: LevelOff
    on_dev: EvalOptions
    plan: Plan

    def train(self, options: TrainOptions, shown: str, *, keep: bool) -> tuple[Path, list[Stint], bool]:
        """Gives the best stint's checkpoint, every stint's score, and whether they levelled off.

        Each stint trains on the demonstrations of the job `shown`, and starts from the stint before.
        """
        renderer, trainees, rates, best = Renderer.load(options.model), list[Trainee](), list[Rate](), 0
        for number in range(self.settings.max_stints):
            reshuffled = options.model_copy(update={"seed": options.seed + number})
            with Store.open(self.run, "write") as store:
                planner = Planner(store, renderer, reshuffled, [shown], (), rehearse=0)
                trainees.append(Trainee.of(planner, planner.sft(), trainees[-1] if trainees else options.model))
            entries = trainees[-1].sit(self.runner, self.on_dev, self.plan).entries.values()
            rates.append(Rate.of([entry.outcome for entry in entries], (entry.group for entry in entries)))
            log.info(
                "Warm start, stint %d: %d of %d dev episodes pass.", number + 1, rates[-1].passed, rates[-1].scored
            )
            if (rates[-1].rate or 0) > (rates[best].rate or 0):
                best = number
            if levelled := number - best >= self.settings.patience:
                break
        trainees[best].with_weights()
        for trainee in trainees:
            if not keep and trainee is not trainees[best]:
                trainee.drop()
        stints = [Stint(dev=rate, chosen=number == best) for number, rate in enumerate(rates)]
        return trainees[best].folder, stints, levelled
