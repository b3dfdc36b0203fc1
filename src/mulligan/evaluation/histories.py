"""Builds the erroneous histories that recovery is measured on."""

from mulligan.core.episode import Episode, History
from mulligan.core.errors import EnvError
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Task
from mulligan.core.tree import Path, executed_calls, note, turn_end
from mulligan.diagnosis.divergence import Reference
from mulligan.diagnosis.evidence import check_task
from mulligan.diagnosis.rules import first_wrong_turn
from mulligan.evaluation.missteps import harmful_misstep, wrong_moves
from mulligan.methods.planting import plant_mistake
from mulligan.rollout.branching import Briefing, Runner
from mulligan.rollout.loop import Conversation

OBJECTION = "That is not right."
_OWN_EVERY = 3


async def build_history(runner: Runner, task: Task, briefing: Briefing, failure: Episode | None) -> History | None:
    """The model's own mistake on every third task that it failed, and otherwise a planted one if there can be."""
    seed = derive_seed("history", task.fingerprint)
    own = _own_mistake(failure, (await check_task(runner, task)).reference) if failure else None
    planted = plant_mistake(briefing, seed)
    if own and seed % _OWN_EVERY == 0:
        return own
    if planted is None:
        return await _wrong_move(runner, task, briefing, seed) or own
    async with runner.restored(task, (), ()) as session:
        try:
            await Conversation(session, task, seed).follow(planted.steps)
        except EnvError:  # a mistake that crashes a tool is of no use
            return own
    if session.ended or await runner.passes_idle(task, (), session.path):  # it did no harm, so nothing is to recover
        return own
    return History(kind=planted.kind, damaging=_last_wrote(session.path), path=session.path)


async def _wrong_move(runner: Runner, task: Task, briefing: Briefing, seed: int) -> History | None:
    """In a text game, which has no calls to corrupt."""
    found = None if briefing.tools else await harmful_misstep(runner, task, wrong_moves(briefing, seed))
    if found is None:
        return None
    misstep, path, ended = found
    if ended or path[-1].kind != "result" or await runner.passes_idle(task, (), path):
        return None
    return History(kind=misstep.kind, damaging=not path[-1].error, path=path)


def _own_mistake(failure: Episode, reference: Reference) -> History | None:
    finding = first_wrong_turn(failure.path, reference)
    if finding is None:
        return None
    path = failure.path[: turn_end(failure.path, finding.diagnosis.message_index)]
    if path == failure.path and failure.verdict.stop_reason == "ended":
        return None
    damaging = _last_wrote(path)
    if path[-1].kind != "result":  # a wrong answer ends the episode, unless the user speaks up
        path += (note(OBJECTION),)
    return History(kind="own_mistake", damaging=damaging, faults=failure.faults, path=path)


def _last_wrote(path: Path) -> bool:
    last_turn = max(index for index, event in enumerate(path) if event.message.role == "assistant")
    return any(call.wrote for call in executed_calls(path) if call.message_index == last_turn)
