"""The `reflect` stage."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from mulligan.core.episode import Outcome
from mulligan.core.errors import MulliganError
from mulligan.core.model import Usage
from mulligan.core.record import Record
from mulligan.core.skills import Lift
from mulligan.core.tasks import Task
from mulligan.evaluation.rates import Change, Rate, paired_change
from mulligan.methods.reflexion.comparing import Comparison, compare, measure_lessons
from mulligan.methods.reflexion.method import ReflexionMethod
from mulligan.methods.reflexion.retrying import Series
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.jobs import load_runner, open_job
from mulligan.pipeline.metering import Account
from mulligan.pipeline.options import ReflectOptions
from mulligan.pipeline.roles import actor, helper
from mulligan.rollout.branching import Runner

log = logging.getLogger(__name__)
Trigger = Literal["verifier", "feedback", "heuristic", "self"]


class ArmScore(Rate):
    """The verifier's verdicts on each task's last trial."""

    episodes: int
    usage: Usage
    """With the first trials, the reflections and the self-evaluations."""
    wrongly_accepted: int = 0
    """Tasks on which the evaluator was content, and the verifier was not."""
    spoiled: int = 0
    """Tasks whose first trial passed the verifier, and whose last did not."""


class Reflected(Record):
    job: str
    split: str
    trials: int
    retried_on: Trigger
    """What started the retries. With `verifier`, the final rates rest on being told when an answer is wrong."""
    first_trial: ArmScore
    reflexion: ArmScore
    retry: ArmScore
    """The control: the same first trials, evaluator and cap, with no reflections."""
    change: Change | None
    """From the control to Reflexion, task by task."""
    reflections: int
    vague: int
    """Reflections that were asked for again."""
    still_vague: int
    lifts: dict[str, Lift]
    """By lesson id, where they were measured."""


@command(ReflectOptions)
def reflect(run: Path, options: ReflectOptions) -> Reflected:
    """Run Reflexion on an environment's tasks, beside plain retries with the same number of trials."""
    return wait_for(_reflect(run, load_runner(options), options))


def reflect_tasks(runner: Runner, options: ReflectOptions) -> list[Task]:
    if tasks := runner.factory.tasks(options.split, options.dev_share)[: options.tasks]:
        return tasks
    fix = "raise --dev-share" if options.split == "dev" else "choose another --split"
    raise MulliganError(f"{runner.factory.name} has no {options.split} tasks; {fix}")


async def _reflect(run: Path, runner: Runner, options: ReflectOptions) -> Reflected:
    factory, role, tasks = runner.factory, actor(options, run), reflect_tasks(runner, options)
    critic, settings = helper(options, run, "reflector", options.reflector_model), options.job_settings()
    async with (
        open_job(run, "reflect", runner, role, options, reflector=critic and critic.identity, **settings) as job,
        critic.open() if critic and critic != role else nullcontext() as model,
    ):
        reflector = Account(job.store, options, "reflect", job.id).metered(critic, model) if critic and model else None
        dev = {task.fingerprint for task in factory.tasks("dev", options.dev_share)}
        method, lifts = ReflexionMethod(options, reflector, held_out=dev), {}
        found = await compare(
            job, method, tasks, options.split, trials=options.trials, evaluator=options.evaluator, faults=options.faults
        )
        if options.measure_lessons and method.file:
            lifts = await measure_lessons(job, method, method.file.read(), list(found.values()))
            method.file.record_lifts(lifts)
            if not lifts:
                log.warning("No lesson was measured: none suits a failed task, other than the tasks that taught it.")
    external: Trigger = "feedback" if factory.cls.hidden_verifier else "verifier"
    trigger = external if options.evaluator == "external" else options.evaluator
    return _report(job.id, options, trigger, tasks, found, lifts)


def _report(
    job: str,
    options: ReflectOptions,
    trigger: Trigger,
    tasks: Sequence[Task],
    found: Mapping[str, Comparison],
    lifts: dict[str, Lift],
) -> Reflected:
    reflexion = {task: each.reflexion for task, each in found.items()}
    control = {task: each.control for task, each in found.items()}
    if errors := Counter(s.result.error for s in (*reflexion.values(), *control.values()) if s.result.error):
        log.warning("Some retries are unscored: %s. The same command goes on with them.", errors.most_common(1)[0][0])
    qualities = Counter(episode.variant for series in reflexion.values() for episode in series.episodes[1:])
    firsts = [each.retrier.first for each in found.values()]
    missing: list[Outcome] = ["unscored"] * (len(tasks) - len(found))
    return Reflected(
        job=job,
        split=options.split,
        trials=options.trials,
        retried_on=trigger,
        first_trial=ArmScore(
            **dict(Rate.of([first.verdict.outcome for first in firsts] + missing)),
            episodes=len(firsts),
            usage=sum((first.usage for first in firsts), Usage()),
        ),
        reflexion=_score(list(reflexion.values()), missing),
        retry=_score(list(control.values()), missing),
        change=paired_change(*({task: s.outcome for task, s in arm.items()} for arm in (control, reflexion))),
        reflections=qualities.total(),
        vague=qualities["asked_again"] + qualities["vague"],
        still_vague=qualities["vague"],
        lifts=dict(sorted(lifts.items())),
    )


def _score(arm: Sequence[Series], missing: list[Outcome]) -> ArmScore:
    failed = [series for series in arm if series.outcome == "failed"]
    return ArmScore(
        **dict(Rate.of([series.outcome for series in arm] + missing)),
        episodes=sum(len(series.episodes) for series in arm),
        usage=sum((series.usage for series in arm), Usage()),
        wrongly_accepted=sum(series.accepted for series in failed),
        spoiled=sum(series.episodes[0].passed for series in failed),
    )
