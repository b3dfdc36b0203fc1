"""The estimate for finding a prompt patch, and measuring it."""

from dataclasses import replace

from mulligan.models.prompting import Prompt
from mulligan.pipeline.commands.evaluate import line_up
from mulligan.pipeline.commands.skills import usable_failures
from mulligan.pipeline.estimates.attempts import plan_exam
from mulligan.pipeline.estimates.forecast import Forecast
from mulligan.pipeline.estimates.result import Span
from mulligan.pipeline.eval_options import EvalOptions, PatchSettings
from mulligan.pipeline.patching.choosing import on_dev
from mulligan.pipeline.patching.lines import LONGEST_LINE
from mulligan.pipeline.roles import actor, helper


async def plan_patch(
    forecast: Forecast, options: EvalOptions, settings: PatchSettings, collected: str, coming: Span
) -> None:
    run, runner, role = forecast.run, forecast.runner_for(options), actor(options, forecast.run)
    failures = Span.of(len(usable_failures(forecast.store, runner, options.dev_share, collected))) + coming
    if miner := helper(options, run, "miner", settings.miner_model):
        await forecast.questions("skills", miner, options, failures, transcripts=2)
    lines = Span(settings.candidates / 2, settings.candidates)
    await forecast.episodes("lift", role, options, lines * failures.capped(settings.lift) * Span.of(2), branch=True)
    patched = replace(role, prompt=Prompt(patch="x" * LONGEST_LINE * settings.max_lines))
    for stage, times in ((on_dev(options, settings), lines * Span(0.5, 1)), (options, Span.of(1))):
        plan = line_up(run, runner, stage).plan
        await plan_exam(forecast, stage, role, plan)
        await plan_exam(forecast, stage, patched, plan, times)
    forecast.basis.append(
        f"{lines.expected:g} lines are taken to be measured, and half of them to be tried on dev. Lines are not known "
        "in advance, so their episodes are counted in full, with a patch of the greatest length."
    )
