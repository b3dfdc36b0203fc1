"""Evidence from the environment: can the verifier be trusted, and does one change explain a failure?"""

from dataclasses import dataclass

from mulligan.core.episode import Episode
from mulligan.core.errors import EnvError
from mulligan.core.messages import Message, ToolCall
from mulligan.core.tasks import Task
from mulligan.core.tree import executed_calls
from mulligan.diagnosis.divergence import Finding, Reference
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Conversation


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


async def passes_once_undone(runner: Runner, episode: Episode, finding: Finding) -> bool:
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
                    await session.act(event.message, event.author)
                elif event.kind != "result":
                    session.show(event)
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
