"""A revision: the bad path to its cut, a signal, and the good path's actions run from that state."""

from collections.abc import Sequence
from dataclasses import replace

from mulligan.core.episode import Episode
from mulligan.core.messages import Message
from mulligan.core.model import Request
from mulligan.core.tree import Event, Path, agent_view, interrupted, note
from mulligan.data.mistakes import find_mistakes
from mulligan.methods.agent_r.critique import Cut
from mulligan.methods.agent_r.pairs import Pair
from mulligan.methods.agent_r.trajectory import Trajectory
from mulligan.methods.attempt import Attempt
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.session import Snapshot

FOUND, AT_END = "revised_at_mistake", "revised_at_end"
"""The variants of a revision."""
GO_ON = "Check your work, and go on if anything is left to do."
_SIGNALS = (
    "I made a mistake, and I will put it right.",
    "Wait, I went wrong. Let me fix that.",
    "That was not right, so I am changing course.",
    "I need to correct what I did.",
)


async def revise(attempt: Attempt, pair: Pair, cut: Cut, snapshots: dict[str, Snapshot]) -> Branch:
    history, context = _until_cut(pair.bad, cut.step)
    fields = {"parent": pair.bad.episode.id, "keeps_mistake": True, "variant": FOUND if cut.found else AT_END}
    branch = Branch(attempt.origin.model_copy(update=fields), history, context, snapshots=snapshots)
    signal = f"{_SIGNALS[attempt.origin.seed % len(_SIGNALS)]} {cut.reason}".strip()
    exchange = (Event(kind="note", author="script", message=Message(role="assistant", content=signal)), note("OK."))
    first, *rest = _good_steps(pair)
    turn = first.message
    if rest and rest[0].kind == "result" and not turn.tool_calls:
        # A text game would take the signal for part of the move. There, words alone do not end an episode.
        return replace(branch, script=exchange, splice=(first, *rest))
    # The context of a user's own loop is known only while that loop runs, so there the good path's turn stands.
    if turn.tool_calls and not attempt.job.runner.loop and await _is_now_a_mistake(turn, branch, attempt.job.runner):
        # Neither that call nor a signal beside it would be trained, so the policy goes live at once.
        shown, agent = (*history, *context, *exchange), attempt.agent
        seen = tuple(message for _, message in agent_view(shown))
        live = await agent.model.complete(Request(seen, shown[0].tools, agent.sampling, branch.origin.seed))
        branch = replace(branch, spent=live.usage)
        if live.finish == "stop":
            turn, rest = live.message, []
    # A turn without a call is a final answer, so a signal that stood alone would teach the model to apologise and stop.
    turn = turn.model_copy(update={"content": f"{signal}\n\n{turn.content}".strip()})
    return replace(branch, splice=(first.model_copy(update={"message": turn}), *rest))


def cut_of(revision: Episode) -> Cut:
    """The cut that a stored revision was made from."""
    kept = sum(event.message.role == "assistant" for event in revision.path[: revision.branch])
    signal = revision.path[revision.branch].message.content.partition("\n")[0]
    reason = next((signal.removeprefix(opening) for opening in _SIGNALS if signal.startswith(opening)), "")
    return Cut(kept - 1, revision.variant == FOUND, reason.strip())


def _until_cut(bad: Trajectory, step: int) -> tuple[Path, Sequence[Event]]:
    """The history to restore, and what must be shown after it before the agent can speak again."""
    if step == len(bad) - 1 and bad.episode.verdict.stop_reason == "ended":  # nothing can follow it once it has run
        return bad.before(step), (*interrupted(bad.onward(step)[0]), note(GO_ON))
    history = bad.through(step)
    return history, (note(GO_ON),) if history[-1].message.role == "assistant" else ()


def _good_steps(pair: Pair) -> Path:
    """The good path from the fork. It starts after any slips of its own, since a signal beside one is not trained."""
    good = pair.good
    slips = {mistake.message_index for mistake in find_mistakes(good.episode.path)}
    sound = (step for step in range(pair.fork, len(good)) if good.bounds[step] not in slips)
    return good.onward(next(sound, pair.fork))


async def _is_now_a_mistake(turn: Message, branch: Branch, runner: Runner) -> bool:
    """Whether the rules find fault with the turn when it is run after the cut, as when the damage blocks it."""
    async with runner.restored(branch.origin.task, branch.origin.faults, branch.history, branch.snapshots) as session:
        for event in branch.context:
            await session.play(event)
        index = len(session.path)
        await session.act(turn, "script")
    return any(mistake.message_index == index for mistake in find_mistakes(session.path))
