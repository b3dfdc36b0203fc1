"""`run`: every stage, for as many rounds as the config says. Each stage resumes, so the whole does."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from mulligan.core.files import parse
from mulligan.core.launch import require_one_process
from mulligan.core.record import Record
from mulligan.core.redaction import Redactor
from mulligan.core.skills import load_skills
from mulligan.core.tasks import Task
from mulligan.core.train_settings import TrainSettings
from mulligan.evaluation.results import Evaluation
from mulligan.models.fleet.releases import Release
from mulligan.models.prompting import Prompt
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.collect import Collected, collect_round, demonstrate, train_tasks
from mulligan.pipeline.commands.diagnose import Diagnosed, diagnose_round
from mulligan.pipeline.commands.evaluate import evaluate_round, line_up
from mulligan.pipeline.commands.export import Exported, export
from mulligan.pipeline.commands.repair import Repaired, repair_round
from mulligan.pipeline.commands.train import Trained, train_round
from mulligan.pipeline.config import Config, load_config
from mulligan.pipeline.estimates.attempts import plan_collect, plan_eval
from mulligan.pipeline.estimates.failures import plan_diagnose, plan_repair
from mulligan.pipeline.estimates.forecast import forecasting
from mulligan.pipeline.estimates.patch import plan_patch
from mulligan.pipeline.estimates.result import Estimate
from mulligan.pipeline.eval_options import EvalOptions, PatchSettings
from mulligan.pipeline.jobs import load_runner
from mulligan.pipeline.model_options import Limits
from mulligan.pipeline.options import CollectOptions, DiagnoseOptions, SkillsOptions, Stage
from mulligan.pipeline.patching.choosing import Patch, find_patch, on_dev
from mulligan.pipeline.prompts import Prompting, open_lessons
from mulligan.pipeline.roles import check_roles
from mulligan.pipeline.train_options import TrainOptions

log = logging.getLogger(__name__)


class Round(Record):
    collected: Collected
    diagnosed: Diagnosed
    repaired: list[Repaired]
    trained: Trained | None


class RunResult(Record):
    run: Path
    warm_start: Trained | None
    rounds: list[Round]
    on_policy: Trained | None
    prompt_patch: Patch | None = None
    exported: Exported
    evaluation: Evaluation

    @property
    def exit_code(self) -> int:
        return self.evaluation.exit_code


def run(config: str | Path = "mulligan.toml", **limits: Any) -> RunResult:
    """Collect, diagnose, repair, train, export and evaluate, as a config file says.

    `call_limit`, `token_limit` and `cost_limit` replace the file's. With `dry_run=True` the result is an `Estimate`.
    """
    settings = load_config(Path(config), **parse(Limits, limits).model_dump(exclude_unset=True))
    return cast(RunResult, wait_for(Pipeline(settings).estimate())) if settings.dry_run else Pipeline(settings).run()


class Pipeline:
    def __init__(self, config: Config) -> None:
        require_one_process("a whole pipeline")
        self._config = config
        self._runner = load_runner(config)
        self._tasks = train_tasks(self._runner, config.dev_share)
        self._tasks_used = 0
        self._checkpoints: list[Path] = []
        self._model = self._actor()
        self._jobs: list[str] = []
        self._check()

    def run(self) -> RunResult:
        config = self._config
        if config.prompt_patch:
            return self._patch(config.prompt_patch)
        warm_start = self._warm_start()
        baseline = self._model
        log.info("Evaluating the starting model, which freezes the erroneous histories.")
        evaluation = self._evaluate()
        rounds = [self._round(number) for number in range(1, config.rounds + 1)]
        on_policy = config.on_policy and self._train(config.on_policy, [], rehearse=0)
        if self._model != baseline:
            log.info("Evaluating the trained model.")
            evaluation = self._evaluate(baseline)
        stages = {"warm_start": warm_start, "rounds": rounds, "on_policy": on_policy}
        return RunResult(run=config.run, **stages, exported=self._export(), evaluation=evaluation)

    async def estimate(self) -> Estimate:
        """A checkpoint is known only once it is trained, so the starting model stands in for it."""
        config = self._config
        with forecasting(config.run, self._runner) as forecast:
            if config.warm_start:
                self._next_tasks(config.warm_start.tasks)
            if config.trains:
                forecast.basis.append("Training is not counted, and the stages after it are counted in full.")
            forecast.resumes = not config.warm_start
            evaluating = self._options(EvalOptions, config.eval)
            if not config.prompt_patch:
                await plan_eval(forecast, evaluating)
            for number in range(1, config.rounds + 1):
                options = self._options(CollectOptions, config.collect)
                job, coming = await plan_collect(forecast, options, self._next_tasks(options.tasks), number)
                await plan_diagnose(forecast, self._options(DiagnoseOptions, config.diagnose), job, coming)
                for repairs in config.repairs(self._model):
                    await plan_repair(forecast, repairs, job, coming, number)
                if config.prompt_patch:
                    await plan_patch(forecast, evaluating, config.prompt_patch, job, coming)
                forecast.resumes = False
            if config.train or config.on_policy:
                await plan_eval(forecast, evaluating)
            return forecast.result()

    def _check(self) -> None:
        """Finds what would stop a late stage, before anything is spent."""
        config, patch = self._config, self._config.prompt_patch
        mining = config.for_stage(SkillsOptions, model=self._model, miner_model=patch and patch.miner_model)
        diagnosing = self._options(DiagnoseOptions, config.diagnose)
        check_roles(diagnosing, mining, *config.repairs(self._model), run=config.run)
        Redactor.named(config.redact)
        if patch:
            evaluating = self._options(EvalOptions, config.eval)
            for options in (on_dev(evaluating, patch), evaluating):
                line_up(config.run, self._runner, options)
            if patch.skills:
                load_skills(patch.skills)
            if patch.lessons and not config.repair:  # a repair can be what writes them
                open_lessons(patch.lessons)

    def _patch(self, settings: PatchSettings) -> RunResult:
        """Test tasks are run only once the patch is fixed."""
        folder, runner, options = self._config.run, self._runner, self._options(EvalOptions, self._config.eval)
        round = self._round(1)
        patch = wait_for(find_patch(folder, runner, options, settings, round.collected.job))
        prompting = Prompting(Prompt(patch=patch.text, sources_known=True)) if patch.text else None
        evaluation = wait_for(evaluate_round(folder, runner, options, prompting))
        stages = {"warm_start": None, "rounds": [round], "on_policy": None, "prompt_patch": patch}
        return RunResult(run=folder, **stages, exported=self._export(), evaluation=evaluation)

    def _export(self) -> Exported:
        folder, redact = self._config.run, self._config.redact
        return export(folder, out=folder / "examples.jsonl", provenance=True, overwrite=True, redact=redact)

    def _warm_start(self) -> Trained | None:
        if (settings := self._config.warm_start) is None:
            return None
        shown = wait_for(demonstrate(self._config.run, self._runner, self._next_tasks(settings.tasks)))
        log.info("Warm start on %d demonstrations.", shown.passed)
        return self._train(settings, [shown.job], rehearse=0)

    def _round(self, number: int) -> Round:
        config, runner = self._config, self._runner
        options = self._options(CollectOptions, config.collect)
        collected = wait_for(collect_round(config.run, runner, options, self._next_tasks(options.tasks), number))
        log.info("Round %d: %d of %d episodes failed.", number, collected.failed, collected.episodes)
        sources = self._options(DiagnoseOptions, config.diagnose)
        diagnosed = wait_for(diagnose_round(config.run, runner, sources, collected.job))
        repaired = []
        for repairs in config.repairs(self._model):
            repaired.append(wait_for(repair_round(config.run, runner, repairs, collected.job, number)))
            log.info("Round %d: %s repaired %d.", number, ", ".join(repairs.method), repaired[-1].repaired)
        jobs = [collected.job, *(result.job for result in repaired)]
        trained = config.train and self._train(config.train, jobs, config.train.rehearse)
        return Round(collected=collected, diagnosed=diagnosed, repaired=repaired, trained=trained)

    def _training(self, settings: TrainSettings) -> TrainOptions:
        given = (settings.model_fields_set | {"objective"}) & TrainOptions.model_fields.keys()
        chosen = settings.model_dump(include=given)
        weights = self._model.weights if isinstance(self._model, Release) else self._model
        return self._config.for_stage(TrainOptions, **chosen, model=weights, base_url=None, api_key_env=None)

    def _train(self, settings: TrainSettings, jobs: Sequence[str], rehearse: int) -> Trained:
        trained = train_round(self._config.run, self._training(settings), jobs, self._jobs, rehearse)
        log.info("Trained on %d examples: %s", trained.examples, trained.out)
        self._checkpoints.append(trained.out)
        self._model = self._actor()
        self._jobs += jobs
        return trained

    def _actor(self) -> str | Release:
        config = self._config
        if config.serve:
            return config.serve.release(config.model, config.run, self._checkpoints)
        return str(self._checkpoints[-1]) if self._checkpoints else config.model

    def _evaluate(self, baseline: str | Release | None = None) -> Evaluation:
        """The baseline is the actor as it was, so it keeps the actor's extra fields and price."""
        earlier = baseline and {"name": baseline, "extra": self._config.extra, "price": self._config.price}
        options = self._options(EvalOptions, self._config.eval, baseline=earlier)
        return wait_for(evaluate_round(self._config.run, self._runner, options))

    def _options(self, stage: type[Stage], table: Record, **more: Any) -> Stage:
        return self._config.for_stage(stage, **dict(table), model=self._model, **more)

    def _next_tasks(self, count: int | None) -> list[Task]:
        """Each stage takes tasks that the ones before it left, and starts over when there are none."""
        count = min(count or len(self._tasks), len(self._tasks))
        start, self._tasks_used = self._tasks_used, self._tasks_used + count
        return [self._tasks[index % len(self._tasks)] for index in range(start, start + count)]
