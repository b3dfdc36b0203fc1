"""From a course to its checkpoint."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from mulligan.core.train_settings import TrainSettings
from mulligan.models.lineage import Lineage, local_identity
from mulligan.models.rendering import Renderer
from mulligan.pipeline.checkpoints import Checkpoint
from mulligan.pipeline.courses import Course, Planner
from mulligan.training import Outputs, ranks


@dataclass(frozen=True)
class Fit:
    checkpoint: Checkpoint
    course: Course
    renderer: Renderer

    @classmethod
    def start(cls, planner: Planner, course: Course, base: str, **more: Any) -> "Fit":
        """`more` is whatever else identifies the job."""
        store, options = planner.store, planner.options
        identity = {**options.part(TrainSettings).identity(), "model": local_identity(base), **course.identity, **more}
        job = store.jobs.start("train", identity, {"model": base})
        return cls(Checkpoint(store.folder, job, base, options), course, planner.renderer)

    def run(self) -> Lineage:
        checkpoint = self.checkpoint
        with checkpoint.drafting() as outputs:
            train = partial(self.course.train, checkpoint.base, settings=checkpoint.options.part(TrainSettings))
            ranks.order(partial(train, outputs=Outputs(outputs.checkpoint, outputs.state_dir)))
            result = train(outputs=outputs)
        return checkpoint.publish(self.renderer, self.course.tasks, result)
