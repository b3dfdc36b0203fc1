"""Measures lines on failures of train tasks, and keeps those that then help on dev tasks."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mulligan.core.files import write_whole
from mulligan.core.record import Record
from mulligan.core.skills import Skill
from mulligan.diagnosis.investigation import Investigator
from mulligan.evaluation.rates import Change
from mulligan.evaluation.scores import change_between
from mulligan.models.prompting import Prompt
from mulligan.pipeline.commands.evaluate import line_up, sit
from mulligan.pipeline.commands.skills import measure_lift, mine_with, usable_failures
from mulligan.pipeline.eval_options import EvalOptions, PatchSettings
from mulligan.pipeline.options import SkillsOptions
from mulligan.pipeline.patching.lines import Fate, Line, net_lift, shortlist
from mulligan.pipeline.prompts import as_patch, skill_line
from mulligan.rollout.branching import Runner
from mulligan.store import Store

log = logging.getLogger(__name__)
FILE_NAME = "prompt_patch.md"


class Patch(Record):
    text: str
    """Empty if no line helped."""
    file: Path | None
    failures: int
    lines: list[Line]
    """Every line that was considered."""


def on_dev(options: EvalOptions, settings: PatchSettings) -> EvalOptions:
    """Held-out kinds of fault choose nothing, so that they still measure transfer."""
    suites = [suite for suite in options.chosen_suites() if suite != "held_out_faults"] or ["clean"]
    return options.model_copy(update={"split": "dev", "tasks": settings.dev_tasks, "suites": suites, "histories": None})


async def find_patch(run: Path, runner: Runner, options: EvalOptions, settings: PatchSettings, collected: str) -> Patch:
    """No test task is run. `collected` is the job whose failures the lines are mined from and measured on."""
    mining = options.for_stage(SkillsOptions, miner_model=settings.miner_model, lift=settings.lift)
    with Store.open(run, "write") as store:
        failures = usable_failures(store, runner, options.dev_share, collected)
        mined = await mine_with(run, mining, Investigator(store, runner), failures, from_repairs=False)
        skills, dropped = await shortlist(store, runner, options.dev_share, settings, mined.skills, failures)
    log.info("Measuring the lift of %d lines on %d failures.", len(skills), len(failures))
    measured = await measure_lift(run, runner, mining, skills, failures, alone=True) if skills else []
    lifting = sorted((skill for skill in measured if net_lift(skill) > 0), key=net_lift, reverse=True)
    dropped += [_line(skill, "no_lift" if skill.lift else "not_measured") for skill in measured if net_lift(skill) <= 0]
    tried = await _choose(run, runner, on_dev(options, settings), lifting, settings.max_lines) if lifting else []

    text, file = as_patch(line.text for line in tried if line.fate == "kept"), run / FILE_NAME
    if text:
        with write_whole(file) as stream:
            stream.write(f"{text}\n")
    else:
        file.unlink(missing_ok=True)  # one from other settings would pass for this run's result
    return Patch(text=text, file=file if text else None, failures=len(failures), lines=tried + dropped)


async def _choose(run: Path, runner: Runner, options: EvalOptions, skills: Sequence[Skill], most: int) -> list[Line]:
    """Lift shows that advice helps at the moment of need. A line must also help where it stands, in every prompt."""
    lineup = line_up(run, runner, options)
    role, lines, kept = lineup.roles[-1], [], list[str]()
    best = await sit(run, runner, role, options, lineup.plan)
    for skill in skills:
        if len(kept) == most:
            lines.append(_line(skill, "patch_full"))
            continue
        prompt = Prompt(patch=as_patch([*kept, skill_line(skill)]))
        sheet = await sit(run, runner, replace(role, prompt=prompt), options, lineup.plan)
        change = change_between(best.entries, sheet.entries)
        if gains := bool(change and change.difference > 0):
            best, kept = sheet, [*kept, skill_line(skill)]
        lines.append(_line(skill, "kept" if gains else "no_gain_on_dev", change))
    return lines


def _line(skill: Skill, fate: Fate, dev: Change | None = None) -> Line:
    return Line(text=skill_line(skill), fate=fate, lift=skill.lift, dev=dev)
