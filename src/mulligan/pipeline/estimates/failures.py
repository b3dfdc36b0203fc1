"""Estimates for the stages that start from failures. In `run`, some failures are `coming`: not collected yet."""

from collections import Counter
from collections.abc import Sequence

from mulligan.core.episode import Episode
from mulligan.core.skills import load_skills
from mulligan.methods.job import Job
from mulligan.methods.resft import METHODS
from mulligan.pipeline.commands.diagnose import first_attempts
from mulligan.pipeline.commands.repair import repair_terms
from mulligan.pipeline.commands.skills import ASKED_PER_PATTERN, usable_failures
from mulligan.pipeline.estimates.attempts import REFLECTIONS, expected_tries
from mulligan.pipeline.estimates.forecast import Forecast
from mulligan.pipeline.estimates.result import Span
from mulligan.pipeline.options import DiagnoseOptions, RepairOptions, SkillsOptions
from mulligan.pipeline.registry import load_methods
from mulligan.pipeline.roles import Role, actor, helper

_NONE = Span()
_REPAIR_FAILURE_RATE = 0.5


async def plan_diagnose(
    forecast: Forecast, options: DiagnoseOptions, collected: str | None = None, coming: Span = _NONE
) -> None:
    store = forecast.store
    failures = first_attempts(store, collected, outcome="failed")
    if critic := helper(options, forecast.run, "critic", options.critic_model):
        logs = failures + store.episode_ids(job=collected, method="import", outcome="unscored")
        unread = sum(not (basis := store.findings.basis(id)) or basis.critic != critic.identity for id in logs)
        await forecast.questions("diagnose", critic, options, Span.of(unread) + coming)
        forecast.basis.append("The critic is counted for every failure, though it skips those that the rules settle.")
    if options.replay_budget:
        role, each = actor(options, forecast.run), 2 * options.replay_samples
        job = forecast.job("confirm", role, options, temperature=1.0)
        tests = (Span.of(len(failures)) + coming).capped(options.replay_budget // each)
        left = (tests * Span.of(each)).less(_scored_branches(job, failures))
        await forecast.episodes("confirm", role, options, left, branch=True)


async def plan_skills(forecast: Forecast, options: SkillsOptions) -> None:
    store = forecast.store
    failures = usable_failures(store, forecast.runner, options.dev_share)
    patterns = Counter(found.pattern if (found := store.findings.diagnosis(id)) else id for id in failures)
    asked = 0
    if not options.skills and (miner := helper(options, forecast.run, "miner", options.miner_model)):
        asked = sum(min(size, ASKED_PER_PATTERN) for size in patterns.values())
        left = Span(max(asked - len(store.ledger.kept_requests("skills")), 0), asked)
        await forecast.questions("skills", miner, options, left, transcripts=2)
    if forecast.runner and options.lift:
        role = actor(options, forecast.run)
        job = forecast.job("lift", role, options, temperature=1.0)
        skills = len(load_skills(options.skills)) if options.skills else len(failures) + asked
        most = skills * min(options.lift, len(failures))
        pairs = Span(sum(min(size, options.lift) for size in patterns.values()), most).capped(most)
        episodes = pairs * Span.of(2)  # stored episodes may be of other skills, so they do not lower the bound
        left = Span(episodes.less(_scored_branches(job, failures)).expected, episodes.at_most)
        await forecast.episodes("lift", role, options, left, branch=True)


async def plan_repair(
    forecast: Forecast, options: RepairOptions, collected: str | None = None, coming: Span = _NONE, round: int = 0
) -> None:
    methods, settings = load_methods(options)
    if not methods:  # perturb calls no model
        return
    runner, shared = repair_terms(forecast.runner_for(options), options, collected)
    role = actor(options, forecast.run, "repairer")
    job = forecast.job("repair", role, options, round=round, **settings | shared)
    stored = map(job.store.episode, usable_failures(job.store, runner, options.dev_share, collected))
    failures = [f for f in stored if f and (f.recorded or runner.factory.made(f))][: options.failures]
    coming = coming.capped(options.failures - len(failures)) if options.failures else coming

    for method in methods:
        most = min(options.attempts, options.agent_r.pairs) if method == "agent-r" else options.attempts
        progress = [_progress(job, failure, method, most, options.keep) for failure in failures]
        tries = sum((left for left, _ in progress), coming * _tries(most, options.keep))
        if options.budget:  # any one method can get all of it
            share = max(options.budget - sum(done for _, done in progress), 0)
            tries = Span(min(tries.expected, share / len(methods)), min(tries.at_most, share))
        if method == "agent-r":
            trees = coming + Span.of(sum(left.at_most > 0 for left, _ in progress))
            await _plan_search(forecast, role, options, trees.capped(tries.at_most), most)
            continue
        await forecast.episodes("repair", role, options, tries, branch=True)
        if method == "ur" and (user := helper(options, forecast.run, "user", options.user_model)):
            await forecast.questions("repair", user, options, tries, actor=role)
        elif method == "reflexion":
            length = options.reflexion.reflection_tokens
            await forecast.questions("repair", role, options, tries * REFLECTIONS, actor=role, max_tokens=length)
        elif method not in METHODS:
            forecast.basis.append(f"{method} is counted as one episode a try, without any calls of its own.")
    forecast.basis.append(f"A try at a repair is taken to fail {_REPAIR_FAILURE_RATE:.0%} of the time.")


async def _plan_search(forecast: Forecast, role: Role, options: RepairOptions, trees: Span, pairs: int) -> None:
    """A tree's calls, as so many whole episodes. A revision also judges each step, and may take one live turn."""
    settings, turns = options.agent_r, options.max_turns
    rollouts = settings.iterations * settings.width
    most = (rollouts + pairs) * turns + pairs * ((settings.iterations + 1) * turns + 1)
    typical = max((await forecast.pace(role)).turns, 1)
    expected = typical * ((rollouts if settings.exhaustive else settings.width) + 2 * min(options.keep, pairs))
    if not settings.exhaustive:  # what was expected to fit in the budget can still take all its turns
        most, expected = min(most, settings.max_calls + turns + 1), min(expected, settings.max_calls)
    await forecast.episodes("repair", role, options, trees * Span(expected / typical, most / turns), branch=True)
    forecast.basis.append(f"An Agent-R tree is taken to need {expected:.0f} calls, and is counted whole until it ends.")


def _progress(job: Job, failure: Episode, method: str, attempts: int, keep: int) -> tuple[Span, int]:
    """The tries that are left, and how many have run."""
    diagnosis = job.store.findings.diagnosis(failure.id)
    key = (failure.seed, diagnosis.message_index if diagnosis else None)
    for number in range(attempts):
        origin = job.origin(method, failure.task, "train", *key, number, parent=failure.id)
        decision = job.store.review(origin.id)
        if decision is None or decision.rejection == "unscored":
            return _tries(attempts - number, keep), number
        keep -= decision.rejection is None
        ran = job.store.outcome(origin.id) is not None
        if not (keep and ran):
            return _NONE, number + ran
    return _NONE, attempts


def _tries(most: int, keep: int) -> Span:
    return Span(keep * expected_tries(most, _REPAIR_FAILURE_RATE), most).capped(most)


def _scored_branches(job: Job, failures: Sequence[str]) -> int:
    parents = set(failures)
    return sum(e.parent in parents and e.verdict.outcome != "unscored" for e in job.store.episodes(job=job.id))
