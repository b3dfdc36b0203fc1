"""Agent-Reflex's three repairs, forward repair, and the unguided retry that is their control."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import get_args

from mulligan.core.episode import Episode, Origin
from mulligan.core.messages import Message
from mulligan.core.model import Model
from mulligan.core.record import derive_seed
from mulligan.core.skills import Diagnosis, Skill, Style
from mulligan.core.tree import Event, Path, executed_calls, note, turn_end
from mulligan.methods.corrections import phrase_correction, write_correction
from mulligan.rollout.branching import Branch

NOT_RUN = "Not run: the user stopped this call."


@dataclass(frozen=True)
class Attempt:
    """One try at repairing one failure."""

    origin: Origin
    number: int
    failure: Episode
    diagnosis: Diagnosis | None
    skill: Skill
    simulator: Model | None

    def before_wrong_turn(self) -> Path:
        """An undiagnosed failure branches from the start."""
        return self.failure.path[: self.diagnosis.message_index] if self.diagnosis else ()

    def after_wrong_turn(self) -> Path:
        path = self.failure.path
        return path[: turn_end(path, self.diagnosis.message_index)] if self.diagnosis else ()

    def was_planted(self) -> bool:
        return self.diagnosis is not None and self.failure.path[self.diagnosis.message_index].author == "script"

    def with_skill(self, **fields: object) -> Origin:
        return self.origin.model_copy(update={"skill": self.skill.label, "guidance": self.skill.text, **fields})

    def guided_from(self, history: Path, *, keeps_mistake: bool = False) -> Branch:
        return Branch(self.with_skill(keeps_mistake=keeps_mistake), history, guidance=self.skill.text)


Method = Callable[[Attempt], Awaitable[Branch | str]]
"""Gives the branch to run, or the reason why the method does not apply to the failure."""


async def sr(attempt: Attempt) -> Branch | str:
    return "planted_mistake" if attempt.was_planted() else attempt.guided_from(attempt.before_wrong_turn())


async def kr(attempt: Attempt) -> Branch | str:
    return "planted_mistake" if attempt.was_planted() else attempt.guided_from(())


async def forward(attempt: Attempt) -> Branch | str:
    history = attempt.after_wrong_turn()
    if _is_over(attempt.failure, history):
        return "wrong_turn_was_last"
    return attempt.guided_from(history, keeps_mistake=bool(history))


async def ur(attempt: Attempt) -> Branch | str:
    path, diagnosis, skill = attempt.failure.path, attempt.diagnosis, attempt.skill
    last_turn = max(index for index, event in enumerate(path) if event.message.role == "assistant")
    history, interruption = _stop_at(path, diagnosis.message_index if diagnosis else last_turn)
    styles = get_args(Style)
    style: Style = styles[(derive_seed(attempt.failure.seed) + attempt.number) % len(styles)]
    if attempt.simulator:
        correction = await write_correction(
            attempt.simulator, skill, style, history + interruption, attempt.origin.seed
        )
    else:
        correction = phrase_correction(skill, style, diagnosis.cause if diagnosis else None)
    return Branch(
        attempt.with_skill(variant=style, keeps_mistake=True), history, context=[*interruption, note(correction)]
    )


async def retry(attempt: Attempt) -> Branch | str:
    return "planted_mistake" if attempt.was_planted() else Branch(attempt.origin)


async def retry_sr(attempt: Attempt) -> Branch | str:
    return _unguided(await sr(attempt))


async def retry_forward(attempt: Attempt) -> Branch | str:
    return _unguided(await forward(attempt))


METHODS: dict[str, Method] = {
    "sr": sr,
    "kr": kr,
    "ur": ur,
    "forward": forward,
    "retry": retry,
    "retry-sr": retry_sr,
    "retry-forward": retry_forward,
}


def _unguided(branch: Branch | str) -> Branch | str:
    """The skill's name stays, since this branch is the control that its lift is measured against."""
    if isinstance(branch, str):
        return branch
    return Branch(branch.origin.model_copy(update={"guidance": ""}), branch.history)


def _is_over(failure: Episode, history: Path) -> bool:
    """With nothing visible added, an agent cannot go on past its own final answer."""
    return history == failure.path and (history[-1].kind != "result" or failure.verdict.stop_reason == "ended")


def _stop_at(path: Path, index: int) -> tuple[Path, Path]:
    """The history to restore, and what to show of a turn that must not run because it would change the state."""
    turn, end = path[index], turn_end(path, index)
    wrote = any(call.wrote for call in executed_calls(path) if call.message_index == index)
    moved_a_game = not turn.message.tool_calls and any(not result.error for result in path[index + 1 : end])
    if not (wrote or moved_a_game):
        return path[:end], ()
    stubs = (Message(role="tool", content=NOT_RUN, tool_call_id=call.id) for call in turn.message.tool_calls)
    interrupted = turn.model_copy(update={"kind": "interrupted"})
    return path[:index], (interrupted, *(Event(kind="note", author="script", message=stub) for stub in stubs))
