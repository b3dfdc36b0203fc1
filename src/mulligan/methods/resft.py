"""Agent-Reflex's three repairs, forward repair, and the unguided retries that are their controls."""

from dataclasses import replace
from typing import get_args

from mulligan.core.episode import Episode
from mulligan.core.record import derive_seed
from mulligan.core.skills import Style
from mulligan.core.tree import Path, executed_calls, interrupted, note, turn_end
from mulligan.methods.attempt import Attempt, Method
from mulligan.methods.corrections import phrase_correction, write_correction
from mulligan.rollout.branching import Branch


async def sr(attempt: Attempt) -> Branch | str:
    return "planted_mistake" if attempt.was_planted() else _guided(attempt, attempt.before_wrong_turn())


async def kr(attempt: Attempt) -> Branch | str:
    return "planted_mistake" if attempt.was_planted() else _guided(attempt, ())


async def forward(attempt: Attempt) -> Branch | str:
    history = attempt.after_wrong_turn()
    return "wrong_turn_was_last" if is_over(attempt.failure, history) else _guided(attempt, history)


async def ur(attempt: Attempt) -> Branch | str:
    path, diagnosis, skill = attempt.failure.path, attempt.diagnosis, attempt.skill
    turns = [index for index, event in enumerate(path) if event.message.role == "assistant" and event.author != "loop"]
    if not turns:
        return "no_turn_to_correct"
    history, interruption = _stop_at(path, diagnosis.message_index if diagnosis else turns[-1])
    styles = get_args(Style)
    style: Style = styles[(derive_seed(attempt.failure.seed) + attempt.number) % len(styles)]
    if simulator := attempt.agent.user:
        correction = await write_correction(simulator, skill, style, history + interruption, attempt.origin.seed)
    else:
        correction = phrase_correction(skill, style, diagnosis.cause if diagnosis else None)
    branch = attempt.branch(history, guidance=skill.text, skill=skill.label, variant=style, keeps_mistake=True)
    return replace(branch, context=[*interruption, note(correction)], guidance="")  # only the user knew the skill


def unguided(method: Method) -> Method:
    """The same branch point with no skill. The skill's name stays, so that its lift can be measured."""

    async def control(attempt: Attempt) -> Branch | str:
        branch = await method(attempt)
        return branch if isinstance(branch, str) else attempt.branch(branch.history, skill=branch.origin.skill)

    return control


CONTROLS = {"kr": "retry", "sr": "retry-sr", "forward": "retry-forward"}
_GUIDED: dict[str, Method] = {"sr": sr, "kr": kr, "ur": ur, "forward": forward}
METHODS = _GUIDED | {control: unguided(_GUIDED[method]) for method, control in CONTROLS.items()}


def _guided(attempt: Attempt, history: Path) -> Branch:
    return attempt.branch(history, guidance=attempt.skill.text, skill=attempt.skill.label)


def is_over(failure: Episode, history: Path) -> bool:
    """With nothing visible added, an agent cannot go on past its own final answer."""
    return history == failure.path and (history[-1].kind != "result" or failure.verdict.stop_reason == "ended")


def _stop_at(path: Path, index: int) -> tuple[Path, Path]:
    """The history to restore, and what to show of a turn that must not run because it would change the state."""
    turn, end = path[index], turn_end(path, index)
    wrote = any(call.wrote for call in executed_calls(path) if call.message_index == index)
    moved_a_game = not turn.message.tool_calls and any(not result.error for result in path[index + 1 : end])
    if not (wrote or moved_a_game):
        return path[:end], ()
    return path[:index], interrupted(turn)
