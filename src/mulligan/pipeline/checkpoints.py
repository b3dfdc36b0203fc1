"""A training job's checkpoint, which appears only when it is complete, with its template and its lineage."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.models.lineage import FILE_NAME, Lineage, read_lineage
from mulligan.models.rendering import Renderer
from mulligan.pipeline.train_options import TrainOptions
from mulligan.training import Outputs, TrainResult
from mulligan.training.tracking import tracking


@dataclass(frozen=True)
class Checkpoint:
    run: Path
    job: str
    base: str
    options: TrainOptions

    @property
    def out(self) -> Path:
        return self.options.out or self.run / "checkpoints" / self.job[:12]

    @property
    def log(self) -> Path:
        return self.run / "logs" / self.job[:12]

    def finished(self) -> Lineage | None:
        lineage = read_lineage(self.out)
        return lineage if lineage and lineage.id == self.job else None

    @contextmanager
    def drafting(self) -> Iterator[Outputs]:
        if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
            raise MulliganError(f"{self.out} already holds something else; give --out a new folder")
        with tracking(self.log, self.options.report_to, self.options.hyperparameters()) as on_step:
            self._draft.mkdir(parents=True, exist_ok=True)
            yield Outputs(self._draft, self._state_dir, on_step)

    def publish(self, renderer: Renderer, tasks: set[str], result: TrainResult) -> Lineage:
        renderer.save(self._draft)
        ancestor = read_lineage(self.base)
        trained_on = sorted(tasks.union(ancestor.tasks if ancestor else ()))
        lineage = Lineage(
            format=1, id=self.job, base=self.base, tasks=trained_on, training=result.model_dump(mode="json")
        )
        (self._draft / FILE_NAME).write_text(lineage.to_json(), "utf-8")
        self._draft.replace(self.out)
        shutil.rmtree(self._state_dir, ignore_errors=True)
        return lineage

    @property
    def _draft(self) -> Path:
        return self.out.resolve().with_name(f".{self.out.resolve().name}.partial")

    @property
    def _state_dir(self) -> Path:
        return self.run / "training" / self.job
