"""Checks a stored run against the guarantees, trusting nothing that was decided when it was written."""

from collections.abc import Collection, Iterator
from itertools import takewhile

from mulligan.core.episode import Episode, Review
from mulligan.core.errors import EnvError
from mulligan.core.record import Record, as_text
from mulligan.core.tree import Path, opening_of
from mulligan.data.review import PERTURB, is_repair, review_log
from mulligan.rollout.branching import Runner
from mulligan.store import Store

_GUARANTEE_OF_REJECTION = {"held_out_task": "held_out", "failed": "verified", "unscored": "verified"}


class Violation(Record):
    guarantee: str
    episode: str
    detail: str


def is_example(episode: Episode, review: Review) -> bool:
    """A person's label can fail an episode after it was accepted."""
    return not review.rejection and (episode.passed or not episode.verdict.labelled)


def audit_log(store: Store, episode: Episode, review: Review | None, held_out: Collection[str]) -> Iterator[Violation]:
    def broken(guarantee: str, detail: str) -> Violation:
        return Violation(guarantee=guarantee, episode=episode.id, detail=detail)

    if not store.is_intact(episode):
        yield broken("executed", "its task or messages were changed after they were stored")
    if not _results_match_calls(episode.path):
        yield broken("executed", "a call and its result do not belong together")
    if not episode.verdict.labelled and (episode.verdict.outcome == "unscored") != (episode.verdict.score is None):
        yield broken("three_outcomes", f"it is {episode.verdict.outcome}, with score {episode.verdict.score}")
    verdict = episode.verdict
    if episode.passed and not (verdict.labelled or episode.recorded) and (verdict.score or 0) < verdict.pass_mark:
        yield broken("verified", f"it passed with score {verdict.score}, under the pass mark {verdict.pass_mark}")
    if review is None:
        if episode.split == "train":
            yield broken("nothing_vanishes", "it is neither an example nor a rejection")
        return
    if not is_example(episode, review):
        return
    if episode.task.fingerprint in held_out:
        yield broken("held_out", f"it is an example of held-out task {episode.task.id}")
    if episode.parent and not _descends(episode, store.episode(episode.parent)):
        yield broken("executed", "it does not branch from its parent episode, under the same faults")
    fresh = review_log(episode, hidden=as_text(episode.task.data))
    if fresh.rejection:
        yield _rejected(episode, fresh)
    elif imitated := sorted(set(review.trained) - set(fresh.trained)):
        yield broken("mistakes_not_imitated", f"messages {imitated} are trained, but must be context only")


async def audit_by_replay(runner: Runner, episode: Episode) -> list[Violation]:
    """For an accepted example."""
    try:
        await runner.replay(episode)
        fresh = review_log(episode, (await runner.brief(episode.task)).hidden)
        if is_repair(episode) and await runner.passes_idle(
            episode.task, episode.faults, episode.path[: episode.branch]
        ):
            return [Violation(guarantee="verified", episode=episode.id, detail="doing nothing passes as well")]
    except EnvError as error:
        return [Violation(guarantee="executed", episode=episode.id, detail=str(error))]
    return [_rejected(episode, fresh)] if fresh.rejection else []


def _rejected(episode: Episode, review: Review) -> Violation:
    leaked = review.detail.startswith("message")
    guarantee = "no_leak" if leaked else _GUARANTEE_OF_REJECTION.get(review.rejection or "", "verified")
    detail = f"it is an example, but should be rejected as {review.rejection}: {review.detail}"
    return Violation(guarantee=guarantee, episode=episode.id, detail=detail.removesuffix(": "))


def _results_match_calls(path: Path) -> bool:
    asked = [call.id for event in path for call in event.message.tool_calls]
    answered = [event.message.tool_call_id for event in path if event.message.role == "tool"]
    return answered == asked[: len(answered)]  # a crash can leave the last calls unanswered


def _descends(episode: Episode, parent: Episode | None) -> bool:
    if parent is None or parent.faults != episode.faults or parent.task.fingerprint != episode.task.fingerprint:
        return False
    history = episode.path[: episode.branch]
    if episode.method == PERTURB:  # its last turns, two at most, are the perturbation
        turns = [index for index, event in enumerate(history) if event.kind == "action"]
        history = history[: min(turns[-2:], default=0)]
    restored = takewhile(lambda event: event.kind not in ("note", "interrupted"), history)
    inherited = tuple(restored)[len(opening_of(episode.path)) :]
    return inherited == parent.path[len(opening_of(parent.path)) :][: len(inherited)]
