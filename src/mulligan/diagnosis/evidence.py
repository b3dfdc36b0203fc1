"""Evidence from the environment: can the verifier be trusted, and does one change explain a failure?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mulligan.core.episode import Episode
from mulligan.core.errors import EnvError
from mulligan.core.messages import Message, ToolCall
from mulligan.core.tasks import Task
from mulligan.core.tree import executed_calls
from mulligan.diagnosis.divergence import Finding, Reference
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Conversation

_MOST_UNDONE = 8


@dataclass(frozen=True)
class TaskCheck:
    reference: Reference
    reference_fails: bool
    idle_passes: bool


async def check_task(runner: Runner, task: Task) -> TaskCheck:
    """Runs the task's reference solution, and then runs nothing at all."""
    briefing = await runner.brief(task)
    answer = next((step for step in briefing.reference[-1:] if isinstance(step, str)), None)
    async with runner.restored(task, (), ()) as session:
        await Conversation(session, task, seed=0).follow(briefing.reference)
        fails = answer is not None and (await session.judge("answered")).outcome == "failed"
    refused = [made.call for made in executed_calls(session.path) if made.error == "refused"]
    return TaskCheck(
        Reference(briefing.reference_calls, answer, refused), fails, await runner.passes_idle(task, (), ())
    )


async def weigh(runner: Runner, episode: Episode, findings: Sequence[Finding], early: Finding | None) -> Finding | None:
    """Choose among suspect turns by undoing each. If one change makes the episode pass, the needless writes before it
    were harmless. `early` is a write out of order, which is blamed only if nothing else explains the failure.
    """
    for position, finding in enumerate([*findings[:_MOST_UNDONE], *([early] if early else [])]):
        if await _passes_once_undone(runner, episode, finding):
            earlier = () if finding is early else findings[:position]
            origin = next((other for other in earlier if other.wanted or not other.made), None)  # such as a wrong read
            evidence = f"{finding.diagnosis.evidence} With that alone undone, the episode passes."
            verified = finding.diagnosis.model_copy(update={"status": "verified", "evidence": evidence})
            return origin or replace(finding, diagnosis=verified)
    return next(iter(findings), None)


async def _passes_once_undone(runner: Runner, episode: Episode, finding: Finding) -> bool:
    """Play the episode again with that one difference undone, and every other turn as it was."""
    if finding.made is None and finding.wanted is None:
        return False
    index = finding.diagnosis.message_index
    try:
        async with runner.restored(episode.task, episode.faults, episode.path[:index]) as session:
            for turn in _undone(episode.path[index].message, finding):
                await session.act(turn, "script")
            for event in episode.path[index + 1 :]:
                if event.kind == "action":
                    calls = event.message.tool_calls
                    if not (finding.moved and len(calls) == 1 and str(calls[0]) == str(finding.wanted)):
                        await session.act(event.message, event.author)
                elif event.kind != "result":
                    await session.play(event)
            return (await session.judge(episode.verdict.stop_reason)).outcome == "passed"
    except EnvError:
        return False


def _undone(turn: Message, finding: Finding) -> list[Message]:
    made, wanted = finding.made, finding.wanted
    if isinstance(wanted, str):
        return [Message(role="assistant", content=wanted)]
    right: tuple[ToolCall, ...] = (wanted,) if wanted else ()
    if made is None:
        return [Message(role="assistant", tool_calls=right), *([] if turn.malformed else [turn])]
    calls = tuple(kept for call in turn.tool_calls for kept in (right if call == made else (call,)))
    return [Message(role="assistant", tool_calls=calls)] if calls else []
