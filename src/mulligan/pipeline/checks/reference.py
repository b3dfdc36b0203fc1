"""What running a task's reference solution shows: its verdict, its reads, what it leaves behind, and its replay."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from mulligan.core.errors import EnvError, ReplayError
from mulligan.core.messages import ToolCall
from mulligan.core.tasks import Task
from mulligan.core.tree import Path, executed_calls
from mulligan.pipeline.checks.fields import Changes, changes, named
from mulligan.rollout.branching import Briefing, Runner
from mulligan.rollout.loop import Conversation
from mulligan.rollout.session import Session, Snapshot, environment_code

Finding = tuple[str, str]
_CLOCK_TICK = 1.1


@dataclass(frozen=True)
class Start:
    """What a fresh episode finds. Reads show state that the instance does not hold, such as a server's."""

    seen: dict[str, object]
    read_again: dict[str, object]
    """What the reads give the second time."""


@dataclass
class ReferenceCheck:
    runner: Runner
    restless: set[str] = field(default_factory=set)
    """Fields that differ between fresh episodes with nothing done in between, such as clocks."""

    async def check(self, task: Task, briefing: Briefing) -> AsyncIterator[Finding]:
        reads = {tool.name for tool in briefing.tools if tool.effect == "read"}
        probes = {str(call): call for call in briefing.reference_calls if call.name in reads}
        answer = last if isinstance(last := briefing.reference[-1], str) else None
        before = await self._start(task, probes, answer)

        writing_reads: list[str] = []
        async with self.runner.restored(task, (), ()) as session:
            start, conversation = await session.snapshot(), Conversation(session, task, seed=0)
            for step in briefing.reference:
                state = await session.state() if isinstance(step, ToolCall) and step.name in reads else None
                await conversation.follow([step])
                if state is not None and (changed := changes(state, await session.state(), "state")):
                    writing_reads.append(f"{step} changes the state: {named(changed)}")
            log, verdict = session.path, await session.judge("answered")

        for made in executed_calls(log):
            if made.error == "invalid":
                yield "reference", f"{made.call} gives: {made.result}"
        if answer is not None and verdict.outcome != "passed":
            yield "reference", f"the reference solution scores {verdict.score}, below the pass mark"

        after = await self._start(task, probes, answer)
        if before == after and not writing_reads and (changed := _changes(before.seen, before.read_again)):
            writing_reads.append(f"reading again gives something else, so one of the reads writes: {named(changed)}")
        for detail in writing_reads:
            yield "effect", f'{detail}; declare it with effect="write"'

        if leaked := await self._lasting(_changes(before.seen, after.seen), after, task, probes, answer):
            fix = "keep state in the instance, or in a declared database or folder"
            yield "leak", f"an episode starts with what the last one left: {named(leaked)}; {fix}"
        elif difference := await self._replay(task, log):
            yield (
                "replay",
                f"{difference}; keep all state in the instance, or hide clocks and random ids in normalize()",
            )
        elif start and (difference := await self._replay(task, log, start)):
            yield "copy", f"{difference}; snapshot() and restore() must cover all the state"

    async def _start(self, task: Task, probes: dict[str, ToolCall], answer: str | None) -> Start:
        async with self.runner.restored(task, (), ()) as session:
            seen: dict[str, object] = {"state": await session.state()}
            seen |= await _read(session, probes)
            read_again = await _read(session, probes)
            if answer is not None and not self.runner.factory.cls.judged:
                await session.play(answer)
                seen["the score of the answer alone"] = (await session.judge("answered")).score
        return Start(seen, read_again)

    async def _lasting(
        self, changed: Changes, after: Start, task: Task, probes: dict[str, ToolCall], answer: str | None
    ) -> Changes:
        """The changes that the reference made, without those that time or chance would have made anyway."""
        if changed.keys() - self.restless:
            await asyncio.sleep(_CLOCK_TICK)
            self.restless |= _changes(after.seen, (await self._start(task, probes, answer)).seen).keys()
        return {place: change for place, change in changed.items() if place not in self.restless}

    async def _replay(self, task: Task, log: Path, snapshot: Snapshot | None = None) -> str | None:
        """With a snapshot, the log is played, undone by restoring the snapshot, and played again."""
        async with self.runner.restored(task, (), ()) as session:
            try:
                if snapshot:
                    await session.replay(log)
                    await session.restore(snapshot)
                await session.replay(log)
            except ReplayError as error:
                return await _first_difference(session, log) or str(error)
        return None


async def _read(session: Session, probes: dict[str, ToolCall]) -> dict[str, object]:
    results: dict[str, object] = {}
    for name, probe in probes.items():
        try:
            await session.play(probe)
        except EnvError as error:  # it may rely on a write that the reference makes first
            results[name] = str(error)
            continue
        # Out of its place in the reference, a read may be refused, and `normalize` need not understand that.
        result = session.path[-1]
        results[name] = result.message.content if result.error else await _normalized(session, result.message.content)
    return results


def _changes(before: dict[str, object], after: dict[str, object]) -> Changes:
    return {place: how for name in after for place, how in changes(before[name], after[name], name).items()}


async def _first_difference(session: Session, log: Path) -> str | None:
    calls = zip(executed_calls(log), executed_calls(session.path), strict=False)
    pairs = [("the system prompt", log[0].message.content, session.path[0].message.content)]
    pairs += [(str(logged.call), logged.result, live.result) for logged, live in calls]
    for name, was, now in pairs:
        if was != now and (found := changes(await _normalized(session, was), await _normalized(session, now), name)):
            return f"on replay, {named(found)}"
    return None


async def _normalized(session: Session, result: str) -> object:
    with environment_code():
        return await session.environment.normalize(result)
