"""`audit`."""

from pathlib import Path

from mulligan.core.errors import DamagedError, MulliganError
from mulligan.core.record import Record
from mulligan.core.redaction import Redactor
from mulligan.data.audit import Violation, audit_by_replay, audit_log, is_example
from mulligan.data.examples import Example, select
from mulligan.data.exports.episodes import episode_row
from mulligan.data.exports.redacted import RedactedStore
from mulligan.data.personal import Tally
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.data_options import AuditOptions
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Audit(Record):
    episodes: int
    replayed: int
    violations: list[Violation]
    personal_in_examples: dict[str, int]
    """How many different emails, phone numbers and credentials an export would hold, with `--recorded`."""
    personal_in_episodes: dict[str, int]
    """The same for `--format episodes`."""


@command(AuditOptions)
def audit(run: Path, options: AuditOptions) -> Audit:
    """Check the run against the guarantees. With an environment, every example is replayed too."""
    runner = load_runner(options) if options.env else None
    return wait_for(_audit(run, runner, Redactor.named(options.redact), options.concurrency))


async def _audit(run: Path, runner: Runner | None, redact: Redactor | None, concurrency: int | None) -> Audit:
    violations: list[Violation] = []
    replayed: list[str] = []
    in_examples, in_episodes = Tally(), Tally()

    async def examine(id: str) -> None:
        try:
            episode, review = store.episode(id), store.review(id)
            if episode is None:
                raise DamagedError("its task is gone")
            found = list(audit_log(store, episode, review, held_out))
            told = episode, store.findings.diagnosis(id)
        except DamagedError as error:
            violations.append(Violation(guarantee="nothing_vanishes", episode=id, detail=str(error)))
            return
        shown, diagnosis = redacted.hide(told, episode.task.fingerprint) if redacted else told
        in_episodes.add(episode_row(shown, diagnosis))
        if review and review.trained and shown.path and id in examples:
            in_examples.add_example(Example(shown, review))
        if runner and review and is_example(episode, review) and review.scope != "recorded":
            if not runner.factory.made(episode):
                raise MulliganError(
                    f"{runner.factory.name} cannot replay examples of {episode.environment}; check --env"
                )
            found += [violation for violation in await audit_by_replay(runner, episode) if violation not in found]
            replayed.append(id)
        violations.extend(found)

    with Store.open(run) as store:
        redacted = RedactedStore(store, redact) if redact else None
        held_out = store.held_out_tasks() | (runner.factory.held_out(dev_share=0) if runner else set())
        examples = {candidate.id for candidate, rejection in select(store, recorded=True) if not rejection}
        episodes = store.episode_ids()
        await for_each("audit", episodes, examine, concurrency or DEFAULT_CONCURRENCY)
        lost = {candidate.id for candidate in store.candidates() if not candidate.review.rejection} - set(episodes)
    violations += [Violation(guarantee="nothing_vanishes", episode=id, detail="its episode is gone") for id in lost]
    return Audit(
        episodes=len(episodes),
        replayed=len(replayed),
        violations=sorted(violations, key=str),
        personal_in_examples=in_examples.counts,
        personal_in_episodes=in_episodes.counts,
    )
