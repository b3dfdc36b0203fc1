"""Executes a perturbation, sees whether it did harm, and finds the turns that mend it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby

from mulligan.core.episode import Episode, Origin, Review
from mulligan.core.errors import EnvError
from mulligan.core.messages import Message, ToolCall
from mulligan.core.record import digest
from mulligan.core.reflection import spoken, tagged
from mulligan.core.tree import Event, Path, turn_end
from mulligan.methods.perturb.diagnoses import diagnosis
from mulligan.methods.perturb.perturbations import Perturbation, Site
from mulligan.methods.perturb.retracing import Retracer
from mulligan.methods.perturb.turns import MOVE, making
from mulligan.methods.perturb.undoing import undo_candidates
from mulligan.rollout.aliases import Aliases
from mulligan.rollout.branching import Runner


@dataclass(frozen=True)
class _Aftermath:
    history: Path
    ids: Aliases
    result: Event
    """What the suspect call gave."""
    changed: list[Site]
    """The calls that gave another result than in the verified episode."""
    noticeable: bool
    """One of those was refused, or was a read."""


@dataclass(frozen=True)
class Mender:
    runner: Runner
    origin: Origin
    source: Episode
    perturbation: Perturbation

    async def mend(self) -> Episode | Review:
        """A passing episode whose branch point follows the perturbation, or the reason why there is none."""
        after = await self._perturb()
        if isinstance(after, Review):
            return after
        if not await self._did_harm(after):
            return Review(rejection="harmless")
        suspect, events = self.perturbation.suspect, self._turns_for(self._to_redo(after)) + self._rest()
        wrote = not (after.result.error or self._reads(suspect) or suspect.call.name == MOVE)
        undos = undo_candidates(suspect.call, after.result.message.content, after.history) if wrote else []
        if episode := await self._try(after, None, events):
            return episode
        for undo in undos:
            with suppress(EnvError):  # a guess may well crash a tool
                if episode := await self._try(after, undo, events):
                    return episode
        return Review(rejection="cannot_undo" if wrote else "cannot_mend")

    async def _perturb(self) -> _Aftermath | Review:
        source, perturbation = self.source, self.perturbation
        async with self.runner.restored(source.task, source.faults, source.path[: perturbation.right[0].turn]) as live:
            retracer, played = Retracer(live), list[tuple[Site, Event]]()
            changed = []
            for turn in perturbation.wrong:
                try:
                    results = await retracer.act(making([site.call for site in turn]))
                except EnvError as error:
                    return Review(rejection="crashes_tool", detail=str(error))
                if live.ended or len(results) != len(turn):
                    return Review(rejection="ends_episode")
                for site, result in zip(turn, results, strict=True):
                    played.append((site, result))
                    is_extra = perturbation.kind == "repeat" and site is perturbation.suspect
                    judge = Retracer(live) if is_extra else retracer  # later turns go on with the first call's ids
                    if not await judge.agrees(result, site.result):
                        changed.append((site, result))
        if any(result.fault for _, result in played):
            return Review(rejection="meets_fault")
        own = next(result for site, result in played if site is perturbation.suspect)
        noticeable = any(result.error or self._reads(site) for site, result in changed)
        return _Aftermath(live.path, retracer.ids, own, [site for site, _ in changed], noticeable)

    async def _did_harm(self, after: _Aftermath) -> bool:
        """It gave an error or a wrong reading, wasted a turn, or fails the task if the agent goes on unawares."""
        perturbation = self.perturbation
        if perturbation.kind == "repeat" and not after.result.error and self._reads(perturbation.suspect):
            return perturbation.suspect not in after.changed  # a read that brings news is no waste
        if after.noticeable:
            return True
        late = [perturbation.skipped] if perturbation.kind == "omit" and perturbation.skipped else []
        async with self.runner.restored(self.source.task, self.source.faults, after.history) as live:
            await Retracer(live, after.ids).follow(self._turns_for(late) + self._rest(), strictly=False)
            return (await live.judge(self.source.verdict.stop_reason)).outcome != "passed"

    def _to_redo(self, after: _Aftermath) -> list[Site]:
        perturbation = self.perturbation
        if perturbation.kind == "repeat":
            return []
        left_out = [perturbation.skipped] if perturbation.kind == "omit" else []
        places = {(site.turn, site.position) for site in (perturbation.suspect, *after.changed, *left_out) if site}
        return [site for site in perturbation.right if (site.turn, site.position) in places]

    async def _try(self, after: _Aftermath, undo: ToolCall | None, events: Path) -> Episode | None:
        """Every later result must be the source's, or the words that are copied from it could be untrue."""
        source = self.source
        reflection = diagnosis(self.perturbation, refused=bool(after.result.error), undoing=bool(undo))
        events = _with_final(events)
        async with self.runner.restored(source.task, source.faults, after.history) as live:
            if undo is None:
                events = _reflecting(events, reflection)
            elif (await Retracer(live).act(_saying(making([undo]), tagged("reflect", reflection))))[0].error:
                return None
            if not await Retracer(live, after.ids).follow(events):
                return None
            state, verdict = digest(await live.state()), await live.judge(source.verdict.stop_reason)
        episode = self.runner.episode(
            self.origin, None, verdict, path=live.path, branch=len(after.history), state=state
        )
        return episode if episode.passed else None

    def _turns_for(self, sites: Sequence[Site]) -> Path:
        """These calls with their results, together where the source made them together."""
        turns = [list(turn) for _, turn in groupby(sites, key=lambda site: site.turn)]
        actions = (Event(kind="action", author="script", message=making([s.call for s in turn])) for turn in turns)
        return tuple(chain(*([action, *(s.result for s in turn)] for action, turn in zip(actions, turns, strict=True))))

    def _rest(self) -> Path:
        return self.source.path[turn_end(self.source.path, self.perturbation.right[-1].turn) :]

    def _reads(self, site: Site) -> bool:
        return any(tool.name == site.call.name and tool.effect == "read" for tool in self.source.path[0].tools)


def _with_final(events: Path) -> Path:
    return (*events[:-1], _as_final(events[-1])) if events and events[-1].kind == "action" else events


def _reflecting(events: Path, reflection: str) -> Path:
    first = events[0] if turn_end(events, 0) > 1 else _as_final(events[0])
    words = "" if first.message.tool_calls else first.message.content
    return (
        first.model_copy(update={"message": _saying(first.message, tagged("reflect", reflection) + words)}),
        *events[1:],
    )


def _as_final(answer: Event) -> Event:
    message = answer.message
    return answer.model_copy(update={"message": _saying(message, tagged("final", spoken(message.content)))})


def _saying(message: Message, content: str) -> Message:
    return message.model_copy(update={"content": content, "reasoning": ""})
