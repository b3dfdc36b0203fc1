"""The one way from an episode to an example."""

from collections.abc import Sequence

from mulligan.core.episode import FINISHED, Episode, Review, Scope
from mulligan.core.errors import EnvError, ReplayError
from mulligan.core.messages import ToolCall
from mulligan.core.tree import executed_calls
from mulligan.data.leaks import Leak, find_leak, find_unseen_argument
from mulligan.data.mistakes import find_mistakes
from mulligan.rollout.branching import Runner

PERTURB = "perturb"
"""The method whose episodes start from a spoilt copy of a verified one, and mend it in the turn at their branch."""


def review_log(episode: Episode, hidden: str) -> Review:
    """The checks that need no environment. `hidden` is what the environment knows and the agent does not."""
    verdict = episode.verdict
    if episode.split != "train":
        return Review(rejection="held_out_task")
    if not episode.passed:
        return Review(rejection=verdict.outcome, detail=verdict.error)
    if verdict.stop_reason not in FINISHED:
        return Review(rejection="unfinished", detail=verdict.stop_reason)
    if episode.omission:
        return Review(rejection=episode.omission)
    if leak := _leak(episode, hidden):
        return Review(rejection=leak.reason, detail=leak.detail)
    trained = trainable_turns(episode)
    if episode.method == PERTURB and episode.branch not in trained:
        return Review(rejection="target_is_mistake")
    return Review(trained=trained, scope=_scope(episode)) if trained else Review(rejection="nothing_to_train")


async def review(episode: Episode, hidden: str, runner: Runner) -> Review:
    """A repair must also have been needed, and must replay from a fresh environment."""
    decision = review_log(episode, hidden)
    if decision.rejection or not is_repair(episode):
        return decision
    try:
        if await runner.passes_idle(episode.task, episode.faults, episode.path[: episode.branch]):
            return Review(rejection="passes_doing_nothing")
        await runner.replay(episode)
    except EnvError as error:
        return Review(rejection="replay_differs" if isinstance(error, ReplayError) else "unscored", detail=str(error))
    return Review(trained=decision.trained, scope="replayed")


def is_repair(episode: Episode) -> bool:
    """It branched from a failure, or went on from a planted mistake."""
    return bool(episode.parent) or episode.keeps_mistake


def trainable_turns(episode: Episode) -> tuple[int, ...]:
    """The assistant's turns after the branch point, without those that the rules show to be the policy's mistakes."""
    mistakes = [] if episode.method == "demonstration" else find_mistakes(episode.path)
    masked = {mistake.message_index for mistake in mistakes} - _rightly_refused(episode)
    return tuple(sorted(set(_continuation(episode)) - masked))


def with_reference(episode: Episode, calls: Sequence[ToolCall]) -> Episode:
    """A pass keeps the right calls where they decide whether a refused call gets loss."""
    refused = episode.passed and any(event.error == "refused" for event in episode.path)
    return episode.model_copy(update={"reference": tuple(calls)}) if refused else episode


def _leak(episode: Episode, hidden: str) -> Leak | None:
    path, written = episode.path, _continuation(episode)
    if episode.method == PERTURB:  # the user's notes are its source's, and no guidance shaped them
        return find_unseen_argument(path, episode.branch, hidden) or find_leak(path, written, "", hidden)
    if not (episode.parent or episode.guidance):
        return None
    notes = [index for index, event in enumerate(path) if (event.kind, event.author) == ("note", "user")]
    # A turn that the user's own loop set aside gets no loss, but it can stay in the context.
    set_aside = [index for index in range(episode.branch, len(path)) if path[index].kind == "interrupted"]
    return find_leak(path, [*notes, *written, *set_aside], episode.guidance, hidden)


def _rightly_refused(episode: Episode) -> set[int]:
    """Where a refusal is what the task had to find out: the reference makes the call too, and it never works."""
    calls, turns = list(executed_calls(episode.path)) if episode.reference else [], set()
    for wanted in episode.reference:
        tries = [call for call in calls if call.call.same_as(wanted) and not call.fault]
        if tries and all(call.error == "refused" for call in tries):
            turns |= (
                {tries[0].message_index} if len(episode.path[tries[0].message_index].message.tool_calls) == 1 else set()
            )
    return turns


def _continuation(episode: Episode) -> list[int]:
    """What the assistant said after the branch point, a revision signal included."""
    turns = enumerate(episode.path[episode.branch :], episode.branch)
    unsaid = ("interrupted", "prompt")  # a greeting in an imported opening is the harness's
    return [i for i, e in turns if e.message.role == "assistant" and e.kind not in unsaid and e.author != "loop"]


def _scope(episode: Episode) -> Scope:
    if episode.method != "import":
        return "executed"
    return "recorded" if episode.recorded or episode.verdict.labelled else "replayed"
