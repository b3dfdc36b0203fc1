"""The stages that all arms share, then each arm. Every stage resumes, so the whole does."""

import logging
from collections import Counter

from mulligan.data.stats import Outcomes
from mulligan.models.rendering import Renderer
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.collect import collect_round, demonstrate
from mulligan.pipeline.commands.diagnose import diagnose_round
from mulligan.pipeline.commands.evaluate import line_up
from mulligan.pipeline.commands.run import Pipeline
from mulligan.pipeline.comparison.arms import Entrant, Examiner, Terms
from mulligan.pipeline.comparison.levelling import Levelling
from mulligan.pipeline.comparison.results import PROMPT, START, SUCCESSES, ArmResult, Comparison, Stint
from mulligan.pipeline.comparison.settings import Design
from mulligan.pipeline.comparison.standings import standings
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.options import CollectOptions, DiagnoseOptions
from mulligan.pipeline.registry import load_methods
from mulligan.store import Store

log = logging.getLogger(__name__)
_DEFAULT_CAP = 2
"""Times what the collection sampled."""


class Contest(Pipeline):
    def __init__(self, design: Design) -> None:
        super().__init__(design.config)
        self._settings, self._arms = design.settings, design.arms
        self._stints: list[Stint] = []
        self._levelled_off: bool | None = None
        for table in design.config.repair:  # a mistake in the last arm must not wait for the first
            load_methods(table)
        self._examiner()

    def compare(self) -> Comparison:
        self._prepare_model()
        examiner = self._examiner()
        log.info("Evaluating the starting model, which freezes the erroneous histories.")
        entrants = {START: [examiner.start()]} | {arm.name: list[Entrant]() for arm in self._arms}
        terms = self._terms(examiner, self._collect())
        methods = {}
        for number in range(max(arm.seeds for arm in self._arms)):
            for arm, repairs in zip(self._arms, self._config.repairs(self._model), strict=True):
                if number >= arm.seeds:
                    continue
                log.info("Arm %s, seed %d.", arm.name, self._config.seed + number)
                if arm.name == PROMPT:
                    entrants[arm.name].append(terms.prompted(repairs))
                elif arm.name == SUCCESSES:
                    entrants[arm.name].append(terms.trained(None, number))
                else:
                    entrants[arm.name].append(terms.trained(repairs, number))
                    methods[arm.name] = repairs.method
        return self._result(terms, entrants, methods)

    def _prepare_model(self) -> None:
        config, settings = self._config, self._settings.level_off
        if not (settings and config.warm_start):
            self._warm_start()
            return
        on_dev = self._config.for_stage(
            EvalOptions,
            model=self._model,
            split="dev",
            suites=["clean"],
            tasks=settings.tasks,
            temperature=config.eval.temperature,
        )
        levelling = Levelling(
            config.run, self._runner, settings, on_dev, line_up(config.run, self._runner, on_dev).plan
        )
        shown = wait_for(demonstrate(config.run, self._runner, self._next_tasks(config.warm_start.tasks)))
        options, keep = self._training(config.warm_start), self._settings.keep_checkpoints
        folder, self._stints, self._levelled_off = levelling.train(options, shown.job, keep=keep)
        self._checkpoints.append(folder)
        self._model = self._actor()
        self._jobs.append(shown.job)

    def _examiner(self) -> Examiner:
        run, options = self._config.run, self._options(EvalOptions, self._config.eval)
        return Examiner(run, self._runner, options, line_up(run, self._runner, options))

    def _collect(self) -> str:
        config, runner = self._config, self._runner
        options = self._options(CollectOptions, config.collect)
        collected = wait_for(collect_round(config.run, runner, options, self._next_tasks(options.tasks), round=1))
        log.info("%d of %d episodes failed.", collected.failed, collected.episodes)
        wait_for(diagnose_round(config.run, runner, self._options(DiagnoseOptions, config.diagnose), collected.job))
        return collected.job

    def _terms(self, examiner: Examiner, collected: str) -> Terms:
        settings, train = self._settings, self._config.train
        assert train is not None
        with Store.open(self._config.run) as store:
            usual = _DEFAULT_CAP * sum(episode.usage.sampled_tokens for episode in store.episodes(job=collected))
        return Terms(
            examiner,
            collected,
            self._jobs,
            train.rehearse,
            self._training(train),
            Renderer.load(str(self._model)),
            settings.sampled_tokens or usual,
            settings.trained_tokens or usual,
            settings.keep_checkpoints,
        )

    def _result(self, terms: Terms, entrants: dict[str, list[Entrant]], methods: dict[str, list[str]]) -> Comparison:
        marked = {name: {trial.seed: marks for trial, marks in each if marks} for name, each in entrants.items()}
        suites, best_control = standings(marked)
        plan = terms.examiner.lineup.plan
        with Store.open(self._config.run) as store:
            outcomes = Counter[str](episode.verdict.outcome for episode in store.episodes(job=terms.collected))
        return Comparison(
            run=self._config.run,
            environment=self._runner.factory.identity,
            split=plan.split,
            tasks=len(plan.tasks),
            model=str(self._model),
            stints=self._stints,
            levelled_off=self._levelled_off,
            collected=Outcomes.of(outcomes),
            sampled_cap=terms.sampled_cap,
            trained_cap=terms.trained_cap,
            best_control=best_control,
            arms={
                name: ArmResult(methods=methods.get(name, []), trials=[trial for trial, _ in each], suites=suites[name])
                for name, each in entrants.items()
            },
        )
