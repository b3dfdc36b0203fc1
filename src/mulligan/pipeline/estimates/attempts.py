"""Estimates for the stages that start from tasks."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from mulligan.core.tasks import Task
from mulligan.evaluation.suites import Exam, Plan
from mulligan.pipeline.commands.evaluate import line_up
from mulligan.pipeline.commands.reflect import reflect_tasks
from mulligan.pipeline.estimates.forecast import Forecast
from mulligan.pipeline.estimates.result import Span
from mulligan.pipeline.eval_options import EvalOptions
from mulligan.pipeline.options import CollectOptions, ReflectOptions
from mulligan.pipeline.prompts import read_prompting
from mulligan.pipeline.roles import Role, actor, helper

_ONCE = Span.of(1)
REFLECTIONS = Span(1, 2)
"""Calls for each retry. A vague reflection is asked for again."""


async def plan_collect(
    forecast: Forecast, options: CollectOptions, tasks: Sequence[Task], round: int = 0
) -> tuple[str, Span]:
    """Gives the job's id, and the failures that it has yet to find."""
    role = actor(options, forecast.run)
    job = forecast.job("collect", role, options, round=round, **options.job_settings())
    origins = (job.origin("collect", task, "train", sample) for task in tasks for sample in range(options.samples))
    left = Span.of(sum(not job.stored(origin) for origin in origins))
    await forecast.episodes("collect", role, options, left, branch=options.mistakes > 0)
    return job.id, left * Span((await forecast.pace(role)).failure_rate, 1)


async def plan_eval(forecast: Forecast, options: EvalOptions) -> None:
    lineup = line_up(forecast.run, forecast.runner_for(options), options, read_prompting(forecast.run, options))
    for role in lineup.roles:
        await plan_exam(forecast, options, role, lineup.plan)


async def plan_exam(forecast: Forecast, options: EvalOptions, role: Role, plan: Plan, times: Span = _ONCE) -> None:
    job = forecast.job("eval", role, options, **options.job_settings())
    await forecast.pace(role)  # which reports an environment that cannot be set up
    sample = [await job.runner.brief(task) for task in forecast.some_of(plan.tasks)]
    has_held_out = bool(job.runner.factory.cls.held_out_faults)
    shares = {
        "clean": _ONCE,
        "recovery": _ONCE,
        "faulted": Span(fmean(bool(briefing.faults) for briefing in sample), 1),
        "held_out_faults": Span(fmean(bool(briefing.held_out_faults) for briefing in sample), has_held_out),
    }
    probed = Span(fmean(bool(briefing.reference) for briefing in sample), 1)
    exam = Exam(job, plan)
    for suite, left in Counter(item[0] for item in exam.items() if not job.stored(exam.origin(*item))).items():
        count = Span.of(left) * shares.get(suite, probed) * times
        await forecast.episodes("eval", role, options, count, branch=suite == "recovery" or suite not in shares)


async def plan_reflect(forecast: Forecast, options: ReflectOptions) -> None:
    role, reflector = actor(options, forecast.run), helper(options, forecast.run, "reflector", options.reflector_model)
    job = forecast.job("reflect", role, options, reflector=reflector and reflector.identity, **options.job_settings())
    tasks, fails = reflect_tasks(job.runner, options), (await forecast.pace(role)).failure_rate
    told_the_verdict = options.evaluator == "external" and not job.runner.factory.cls.hidden_verifier
    firsts, retries = 0, {"reflexion": Span(), "retry": Span()}
    for task in tasks:
        first = job.stored(job.origin("collect" if options.split == "train" else "first-trial", task, options.split))
        firsts += not first
        for arm in retries:
            done = [first] if first else []
            while first and (later := job.stored(job.origin(arm, task, options.split, len(done) + 1, parent=first.id))):
                done.append(later)
            left = max(options.trials - max(len(done), 1), 0)
            goes_on = float(not done[-1].passed) if done else fails
            if goes_on or not (done and told_the_verdict):
                retries[arm] += Span(goes_on * expected_tries(left, fails), left)

    trials = Span.of(firsts) + retries["reflexion"] + retries["retry"]
    probes = Span(fails, 1) * Span.of(len(tasks) * options.recall * options.measure_lessons)
    probes = probes.less(len(forecast.store.episode_ids(job=job.id, method="lesson")))
    await forecast.episodes("reflect", role, options, trials + probes, branch=False)
    questions = retries["reflexion"] * REFLECTIONS
    if options.evaluator == "self":  # each arm's last stored trial is judged again
        questions += trials + Span.of(2 * (len(tasks) - firsts))
    asked = reflector or role
    await forecast.questions("reflect", asked, options, questions, actor=role, max_tokens=options.reflection_tokens)


def expected_tries(most: int, failure_rate: float) -> float:
    """Until the first success."""
    return sum(failure_rate**earlier for earlier in range(most))
