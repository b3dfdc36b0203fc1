"""Checkpoints whose weights can be dropped. Their records stay, and the weights are trained again when needed."""

import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mulligan.core.model import Completion, Model, Request
from mulligan.evaluation.sheets import Sheet
from mulligan.evaluation.suites import Plan
from mulligan.models.lineage import Lineage
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.evaluate import sit
from mulligan.pipeline.courses import Course, Planner
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.fitting import Fit
from mulligan.pipeline.roles import Role
from mulligan.rollout.branching import Runner
from mulligan.store import Store

log = logging.getLogger(__name__)


class _NoWeightsError(Exception):
    """An episode is not stored yet."""


class _Absent:
    async def complete(self, request: Request) -> Completion:
        raise _NoWeightsError

    async def aclose(self) -> None:
        """Nothing was loaded."""


class _Dropped(Role):
    """It has the checkpoint's identity, so it finds the episodes that are stored."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Model]:
        yield _Absent()


@dataclass(frozen=True)
class Trainee:
    fit: Fit
    parent: "Trainee | None" = None
    """Its base, if those weights can be dropped too."""

    @classmethod
    def of(cls, planner: Planner, course: Course, base: "str | Trainee") -> "Trainee":
        """Its job is a comparison's alone, so no other command takes a folder without weights for its own."""
        name, parent = (base, None) if isinstance(base, str) else (str(base.folder), base)
        return cls(Fit.start(planner, course, name, round="comparison"), parent)

    @property
    def folder(self) -> Path:
        return self.fit.checkpoint.out

    @property
    def has_weights(self) -> bool:
        return (self.folder / "config.json").exists()

    def trained(self) -> Lineage:
        return self.fit.checkpoint.finished() or self.with_weights()

    def with_weights(self) -> Lineage:
        if lineage := self.fit.checkpoint.finished():
            if self.has_weights:
                return lineage
            log.info("Training %s again, since its weights were dropped.", self.folder)
            shutil.rmtree(self.folder)
        if self.parent:
            self.parent.with_weights()
        with Store.open(self.fit.checkpoint.run, "write"):
            return self.fit.run()

    def sit(self, runner: Runner, options: EvalOptions, plan: Plan) -> Sheet:
        run, name = self.fit.checkpoint.run, str(self.folder)
        self.trained()
        if not self.has_weights:
            with suppress(_NoWeightsError):
                return wait_for(sit(run, runner, _Dropped(name), options, plan))
        self.with_weights()
        return wait_for(sit(run, runner, Role(name), options, plan))

    def drop(self) -> None:
        """The model's config goes first, so that a stop in between leaves nothing that passes for whole."""
        for file in (self.folder / "config.json", *self.folder.rglob("*.safetensors")):
            file.unlink(missing_ok=True)
