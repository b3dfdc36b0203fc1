"""`--dry-run`: what a stage would ask of models, found without calling one or changing the run."""

from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.pipeline import options as stages
from mulligan.pipeline.calling import wait_for
from mulligan.pipeline.commands.collect import train_tasks
from mulligan.pipeline.estimates.attempts import plan_collect, plan_eval, plan_reflect
from mulligan.pipeline.estimates.failures import plan_diagnose, plan_repair, plan_skills
from mulligan.pipeline.estimates.forecast import Forecast, forecasting
from mulligan.pipeline.estimates.result import Estimate
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.jobs import load_runner


def estimate(run: Path, options: stages.AgentOptions) -> Estimate:
    async def work() -> Estimate:
        with forecasting(run, load_runner(options) if options.env else None) as forecast:
            await _plan(forecast, options)
            return forecast.result()

    return wait_for(work())


async def _plan(forecast: Forecast, options: stages.AgentOptions) -> None:
    match options:
        case stages.CollectOptions():
            tasks = train_tasks(forecast.runner_for(options), options.dev_share)
            await plan_collect(forecast, options, tasks[: options.tasks])
        case stages.DiagnoseOptions():
            await plan_diagnose(forecast, options)
        case stages.SkillsOptions():
            await plan_skills(forecast, options)
        case stages.RepairOptions():
            await plan_repair(forecast, options)
        case stages.ReflectOptions():
            await plan_reflect(forecast, options)
        case EvalOptions():
            await plan_eval(forecast, options)
        case _:
            raise MulliganError("this command has no dry run; leave out --dry-run")
