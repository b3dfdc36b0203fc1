"""A revision: the bad path to its cut, a signal, and the good path's actions run from that state."""

from collections.abc import Sequence
from dataclasses import replace

from mulligan.core.episode import Episode, Origin
from mulligan.core.messages import Message
from mulligan.core.tree import Event, Path, note
from mulligan.data.mistakes import find_mistakes
from mulligan.methods.agent_r.critique import Cut
from mulligan.methods.agent_r.pairs import Pair
from mulligan.methods.agent_r.trajectory import Trajectory
from mulligan.methods.resft import NOT_RUN
from mulligan.rollout.branching import Branch

FOUND, AT_END = "revised_at_mistake", "revised_at_end"
"""The variants of a revision."""
GO_ON = "Check your work, and go on if anything is left to do."
_SIGNALS = (
    "I made a mistake, and I will put it right.",
    "Wait, I went wrong. Let me fix that.",
    "That was not right, so I am changing course.",
    "I need to correct what I did.",
)


def revise(origin: Origin, pair: Pair, cut: Cut) -> Branch:
    history, context = _until_cut(pair.bad, cut.step)
    signal = f"{_SIGNALS[origin.seed % len(_SIGNALS)]} {cut.reason}".strip()
    fields = {"parent": pair.bad.episode.id, "keeps_mistake": True, "variant": FOUND if cut.found else AT_END}
    branch = Branch(origin.model_copy(update=fields), history, context)
    first, *rest = _good_steps(pair)
    if rest and rest[0].kind == "result" and not first.message.tool_calls:
        # A text game would take the signal for part of the move. There, words alone do not end an episode.
        said = Event(kind="note", author="script", message=Message(role="assistant", content=signal))
        return replace(branch, script=(said, note("OK.")), splice=(first, *rest))
    # A turn without a call is a final answer, so a signal that stood alone would teach the model to apologise and stop.
    turn = first.message.model_copy(update={"content": f"{signal}\n\n{first.message.content}".strip()})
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
        turn = bad.onward(step)[0]
        stubs = (Message(role="tool", content=NOT_RUN, tool_call_id=call.id) for call in turn.message.tool_calls)
        shown = [Event(kind="note", author="script", message=stub) for stub in stubs]
        return bad.before(step), (turn.model_copy(update={"kind": "interrupted"}), *shown, note(GO_ON))
    history = bad.through(step)
    return history, (note(GO_ON),) if history[-1].message.role == "assistant" else ()


def _good_steps(pair: Pair) -> Path:
    """The good path from the fork. It starts after any slips of its own, since a signal beside one is not trained."""
    good = pair.good
    slips = {mistake.message_index for mistake in find_mistakes(good.episode.path)}
    sound = (step for step in range(pair.fork, len(good)) if good.bounds[step] not in slips)
    return good.onward(next(sound, pair.fork))
