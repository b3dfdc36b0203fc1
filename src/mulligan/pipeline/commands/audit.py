"""`audit`."""

from pathlib import Path

from mulligan.core.errors import DamagedError, MulliganError
from mulligan.core.record import Record
from mulligan.data.audit import Violation, audit_by_replay, audit_log, is_example
from mulligan.methods.job import for_each
from mulligan.pipeline.calling import command, wait_for
from mulligan.pipeline.jobs import DEFAULT_CONCURRENCY, load_runner
from mulligan.pipeline.options import EnvOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store


class Audit(Record):
    episodes: int
    replayed: int
    violations: list[Violation]


@command(EnvOptions)
def audit(run: Path, options: EnvOptions) -> Audit:
    """Check the run against the guarantees. With an environment, every example is replayed too."""
    return wait_for(_audit(run, load_runner(options) if options.env else None, options.concurrency))


async def _audit(run: Path, runner: Runner | None, concurrency: int | None) -> Audit:
    violations: list[Violation] = []
    replayed: list[str] = []

    async def examine(id: str) -> None:
        try:
            episode, review = store.episode(id), store.review(id)
            if episode is None:
                raise DamagedError("its task is gone")
            found = list(audit_log(store, episode, review, held_out))
        except DamagedError as error:
            violations.append(Violation(guarantee="nothing_vanishes", episode=id, detail=str(error)))
            return
        if runner and review and is_example(episode, review) and review.scope != "recorded":
            if not runner.factory.made(episode):
                raise MulliganError(
                    f"{runner.factory.name} cannot replay examples of {episode.environment}; check --env"
                )
            found += [violation for violation in await audit_by_replay(runner, episode) if violation not in found]
            replayed.append(id)
        violations.extend(found)

    with Store.open(run) as store:
        held_out = store.held_out_tasks() | {t.fingerprint for t in (runner.factory.tasks("test") if runner else ())}
        episodes = store.episode_ids()
        await for_each("audit", episodes, examine, concurrency or DEFAULT_CONCURRENCY)
        lost = {candidate.id for candidate in store.candidates() if not candidate.review.rejection} - set(episodes)
    violations += [Violation(guarantee="nothing_vanishes", episode=id, detail="its episode is gone") for id in lost]
    return Audit(episodes=len(episodes), replayed=len(replayed), violations=sorted(violations, key=str))
