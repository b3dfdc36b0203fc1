"""The `diagnose` stage."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.errors import EnvError, ModelError, MulliganError
from mulligan.core.record import Record
from mulligan.core.skills import BLAMELESS
from mulligan.diagnosis.investigation import Investigator
from mulligan.diagnosis.patterns import Pattern, Suspect, group, suspect
from mulligan.methods.confirming import confirm
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.commands.import_episodes import adopt_imports
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner, open_job
from mulligan.pipeline.metering import Account
from mulligan.pipeline.options import DiagnoseOptions
from mulligan.pipeline.roles import actor, helper
from mulligan.rollout.branching import Runner
from mulligan.store import Store

log = logging.getLogger(__name__)


class Diagnosed(Record):
    failures: int
    verified: int
    causes: dict[str, int]
    patterns: list[Pattern]
    suspect_verifier: dict[str, str]
    """Why the verifier cannot be trusted, by task id."""
    to_review: list[Suspect]
    """Imported logs without an outcome, the likeliest failures first."""


@command(DiagnoseOptions)
def diagnose(run: Path, options: DiagnoseOptions) -> Diagnosed:
    """Find each failure's first wrong turn and its cause, and group the failures by pattern."""
    runner = load_runner(options) if options.env or options.replay_budget else None
    return wait_for(diagnose_round(run, runner, options))


async def diagnose_round(
    run: Path, runner: Runner | None, options: DiagnoseOptions, collected: str | None = None
) -> Diagnosed:
    """Diagnoses the episodes of the job `collected`, or of the whole run."""
    critic = helper(options, run, "critic", options.critic_model)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store.open(run, "write"))
        account = Account(store, options, "diagnose", work="diagnose")
        model = account.metered(critic, await stack.enter_async_context(critic.open())) if critic else None
        if runner:
            await adopt_imports(store, runner, options.concurrency)
        investigator = Investigator(store, runner, model, critic.identity if critic else None)
        failures = first_attempts(store, collected, outcome="failed")
        unscored = store.episode_ids(job=collected, method="import", outcome="unscored")
        await investigate(investigator, failures + unscored, options.concurrency)
        account.settle()
        suspect_verifier = await _check_verifier(investigator, collected, options.concurrency)
    if runner and options.replay_budget:
        await _confirm(run, runner, options, failures)

    with Store.open(run) as store:
        patterns = group((id, store.findings.diagnosis(id)) for id in failures)
        suspects = [
            suspect(log, store.findings.diagnosis(log.id)) for log in filter(None, map(store.episode, unscored))
        ]
    causes: Counter[str] = Counter()
    for pattern in patterns:
        causes[pattern.cause] += pattern.failures
    return Diagnosed(
        failures=len(failures),
        verified=sum(pattern.verified for pattern in patterns),
        causes=dict(causes.most_common()),
        patterns=patterns,
        suspect_verifier=suspect_verifier,
        to_review=sorted(suspects, key=lambda each: -each.score),
    )


def first_attempts(store: Store, job: str | None, **columns: str) -> list[str]:
    return [id for method in FIRST_ATTEMPTS for id in store.episode_ids(job=job, method=method, **columns)]


async def investigate(investigator: Investigator, episodes: Sequence[str], concurrency: int | None) -> None:
    """An episode that meets a crash or an outage keeps the diagnosis it had, and is looked at again next time."""
    errors: list[str] = []

    async def examine(id: str) -> None:
        episode = investigator.store.episode(id)
        assert episode is not None
        try:
            await investigator.diagnose(episode)
        except (EnvError, ModelError) as error:
            errors.append(str(error))
            if not investigator.store.findings.basis(id):
                await Investigator(investigator.store).diagnose(episode)

    await for_each("diagnose", episodes, examine, concurrency or DEFAULT_CONCURRENCY)
    if errors:
        log.warning("%d episodes have a diagnosis from fewer sources than you named: %s", len(errors), errors[0])


async def _check_verifier(investigator: Investigator, collected: str | None, concurrency: int | None) -> dict[str, str]:
    """Passed episodes' tasks are checked too, since a verifier that passes anything leaves no failure."""
    runner, store, doubts = investigator.runner, investigator.store, {}
    if runner is None:
        return {}

    async def examine(id: str) -> None:
        episode = store.episode(id)
        if episode is None or not investigator.runner_of(episode):
            return
        try:
            check = await investigator.check(runner, episode.task)
        except EnvError as error:
            doubts[episode.task.id] = f"the environment crashes: {error}"
            return
        if check.reference_fails or check.idle_passes:
            doubts[episode.task.id] = (
                "the reference solution fails" if check.reference_fails else "doing nothing passes"
            )

    await for_each("check", first_attempts(store, collected), examine, concurrency or DEFAULT_CONCURRENCY)
    if unanswered := sum(bool(c.reference.calls) and c.reference.answer is None for c in investigator.checks.values()):
        log.info("%d references do not end with an answer, so the verifier was not tried on them.", unanswered)
    return dict(sorted(doubts.items()))


async def _confirm(run: Path, runner: Runner, options: DiagnoseOptions, failures: Sequence[str]) -> None:
    """The budget goes first to one failure of each pattern, the most common first, then to a second, and so on."""
    cost = 2 * options.replay_samples
    if options.replay_budget < cost:
        raise MulliganError(f"testing one diagnosis takes {cost} episodes; raise --replay-budget to at least that")
    async with open_job(run, "confirm", runner, actor(options, run), options, temperature=1.0) as job:
        store, held_out = job.store, runner.factory.held_out(options.dev_share)
        queue: list[tuple[int, str, str]] = []
        sizes: Counter[str] = Counter()
        for failure in filter(None, map(store.episode, failures)):
            found = store.findings.diagnosis(failure.id)
            testable = found and found.cause not in BLAMELESS
            usable = runner.factory.made(failure) and failure.task.fingerprint not in held_out
            if found and testable and usable and (found.status == "hypothesis" or found.replay):
                queue.append((sizes[found.pattern], found.pattern, failure.id))
                sizes[found.pattern] += 1
        queue.sort(key=lambda entry: (entry[0], -sizes[entry[1]]))

        async def test(id: str) -> None:
            failure, found, basis = store.episode(id), store.findings.diagnosis(id), store.findings.basis(id)
            assert failure and found and basis
            store.findings.add_diagnosis(id, await confirm(job, failure, found, options.replay_samples), basis)

        await job.for_each("confirm", [id for *_, id in queue[: options.replay_budget // cost]], test)
