"""The `skills` stage: mine skills from a run, and measure what each is worth."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from mulligan.core.episode import FIRST_ATTEMPTS, Episode
from mulligan.core.errors import EnvError, ModelError, MulliganError
from mulligan.core.messages import Message, ToolCall
from mulligan.core.model import Model
from mulligan.core.record import Record
from mulligan.core.skills import BLAMELESS, Skill, load_skills, write_skills
from mulligan.core.tree import Event
from mulligan.core.tree import Path as Events
from mulligan.diagnosis.investigation import Investigator
from mulligan.diagnosis.mining import deduplicate, mine_by_model, mine_by_rule, task_value_in
from mulligan.diagnosis.skills import match_skills
from mulligan.methods.job import for_each
from mulligan.methods.lift import lift_of, passes_with_and_without
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.commands.diagnose import first_attempts, investigate
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner, open_job
from mulligan.pipeline.metering import Account
from mulligan.pipeline.options import SkillsOptions
from mulligan.pipeline.roles import actor, helper
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Conversation
from mulligan.store import Store

ASKED_PER_PATTERN = 3


class Mined(Record):
    failures: int
    no_skill: dict[str, int]
    """Why a failure gave no skill."""
    skills: list[Skill]
    out: Path | None = None


@command(SkillsOptions)
def skills(run: Path, options: SkillsOptions) -> Mined:
    """Mine skills from the run's failures and successes, measure their lift, and write them as TOML to edit."""
    if options.out.exists() and not options.overwrite:
        raise MulliganError(f"{options.out} exists; give another --out, or pass --overwrite")
    return wait_for(_skills(run, load_runner(options) if options.env else None, options))


async def _skills(run: Path, runner: Runner | None, options: SkillsOptions) -> Mined:
    with Store.open(run, "write") as store:
        failures = usable_failures(store, runner, options.dev_share)
        investigator = Investigator(store, runner)
        await investigate(investigator, failures, options.concurrency)
        if options.skills:
            mined = Mined(failures=len(failures), no_skill={}, skills=load_skills(options.skills))
        else:
            mined = await mine_with(run, options, investigator, failures, from_repairs=True)
    if not mined.skills:
        raise MulliganError(f"the run's {len(failures)} failures gave no skill {mined.no_skill}; collect more first")
    found = mined.skills
    if runner and options.lift:
        found = await measure_lift(run, runner, options, found, failures)
    write_skills(options.out, found)
    return mined.model_copy(update={"skills": found, "out": options.out})


def usable_failures(store: Store, runner: Runner | None, dev_share: float, job: str | None = None) -> list[str]:
    """Failed first attempts, without those that are vetoed, or whose task is or has become held out."""
    barred = store.held_out_tasks() | (runner.factory.held_out(dev_share) if runner else set())
    tasks = {candidate.id: candidate.task for candidate in store.candidates() if candidate.method in FIRST_ATTEMPTS}
    vetoed, failures = store.findings.vetoed(), first_attempts(store, job, outcome="failed", split="train")
    return [id for id in failures if id not in vetoed and tasks.get(id) not in barred]


async def mine_with(
    run: Path, options: SkillsOptions, investigator: Investigator, failures: Sequence[str], *, from_repairs: bool
) -> Mined:
    """By rule, and with the miner that the options name."""
    miner = helper(options, run, "miner", options.miner_model)
    async with AsyncExitStack() as stack:
        # It is never settled: a miner's replies are stored nowhere else, and a resumed lift needs the same skills.
        account = Account(investigator.store, options, "skills", work="skills")
        model = account.metered(miner, await stack.enter_async_context(miner.open())) if miner else None
        return await mine(investigator, failures, model, options.concurrency, from_repairs=from_repairs)


async def mine(
    investigator: Investigator,
    failures: Sequence[str],
    miner: Model | None,
    concurrency: int | None,
    *,
    from_repairs: bool,
) -> Mined:
    store = investigator.store
    results: dict[tuple[str, bool], Skill | str] = {}
    asked: Counter[str] = Counter()
    work = [(id, False) for id in failures]
    for id in failures if miner else ():
        pattern = diagnosis.pattern if (diagnosis := store.findings.diagnosis(id)) else ""
        asked[pattern] += 1
        work += [(id, True)] if asked[pattern] <= ASKED_PER_PATTERN else []

    async def contrast(id: str, by_model: bool) -> Skill | str:
        failure, diagnosis = store.episode(id), store.findings.diagnosis(id)
        if failure is None or diagnosis is None or diagnosis.cause in BLAMELESS:
            return "no_mistake_found"
        success = await _success(investigator, failure, from_repairs)
        if success is None:
            return "no_success_to_contrast"
        if miner and by_model:
            skill = await mine_by_model(miner, failure, diagnosis, success) or "unreadable_reply"
        else:
            skill = mine_by_rule(failure, diagnosis, success) or "no_rule_applies"
        return "holds_a_task_value" if isinstance(skill, Skill) and task_value_in(skill, failure, success) else skill

    async def examine(item: tuple[str, bool]) -> None:
        try:
            results[item] = await contrast(*item)
        except (EnvError, ModelError):
            results[item] = "error"

    await for_each("mine", work, examine, concurrency or DEFAULT_CONCURRENCY)
    ordered = [results[item] for item in work]
    no_skill = Counter(result for result in ordered if isinstance(result, str))
    found = deduplicate(result for result in ordered if isinstance(result, Skill))
    return Mined(failures=len(failures), no_skill=dict(no_skill.most_common()), skills=found)


async def _success(investigator: Investigator, failure: Episode, from_repairs: bool) -> Events | None:
    """A success on the same task: one under the same faults if there is one, and the reference as a last resort."""
    passed = investigator.store.episodes(task=failure.task.fingerprint, outcome="passed", split="train")
    usable = [episode for episode in passed if (from_repairs or not episode.parent) and not episode.keeps_mistake]
    if usable:
        return min(usable, key=lambda episode: (episode.faults != failure.faults, len(episode.path))).path
    reference, runner = await investigator.reference(failure), investigator.runner_of(failure)
    if not reference.calls:
        return None
    if runner is None:
        return _as_path(failure, reference.calls)
    async with runner.restored(failure.task, (), ()) as session:
        await Conversation(session, failure.task, seed=0).follow((await runner.brief(failure.task)).reference)
        return session.path


def _as_path(failure: Episode, calls: Sequence[ToolCall]) -> Events:
    """Reference calls that no environment can run, to contrast with. They have no results, and are never stored."""
    blank = Event(kind="result", author="script", message=Message(role="tool"))
    turns = (Event(kind="action", author="script", message=Message(role="assistant", tool_calls=(c,))) for c in calls)
    said = (event for event in failure.path if event.kind in ("prompt", "reply"))
    return (*said, *(event for turn in turns for event in (turn, blank)))


async def measure_lift(
    run: Path,
    runner: Runner,
    options: SkillsOptions,
    skills: Sequence[Skill],
    failures: Sequence[str],
    *,
    alone: bool = False,
) -> list[Skill]:
    """Each skill on the failures that it fits best or, `alone`, on any that it fits."""
    rivals = [[skill] for skill in skills] if alone else [skills]
    pairs: list[list[tuple[bool, bool]]] = [[] for _ in skills]
    async with open_job(run, "lift", runner, actor(options, run), options, temperature=1.0) as job:
        store, trials, counts = job.store, [], Counter[int]()
        for failure in filter(None, map(store.episode, failures)):
            if runner.factory.made(failure):
                found = store.findings.diagnosis(failure.id)
                for skill in (match for among in rivals for match in match_skills(among, failure.path, found)):
                    if skill in skills and counts[position := skills.index(skill)] < options.lift:
                        counts[position] += 1
                        trials.append((position, failure))

        async def measure(trial: tuple[int, Episode]) -> None:
            position, failure = trial
            diagnosis = store.findings.diagnosis(failure.id)
            if pair := await passes_with_and_without(job, skills[position], failure, diagnosis):
                pairs[position].append(pair)

        await job.for_each("measure", trials, measure)
    return [skill.model_copy(update={"lift": lift_of(tried)}) for skill, tried in zip(skills, pairs, strict=True)]
