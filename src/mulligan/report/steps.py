"""Events as the page shows them. Each different one is written once, and an episode is a list of their numbers."""

from functools import cache

from mulligan.core.episode import Episode
from mulligan.core.record import Record
from mulligan.core.tree import Event, Path
from mulligan.report.loops import loop_notes
from mulligan.report.privacy import Screen

_ROOMS = (20_000, 2_000, 200)
"""The characters that one text may take: the most that keeps its episode within `_EPISODE_ROOM`."""
_EPISODE_ROOM = 500_000
_EPISODE_OVERHEAD, _STEP_OVERHEAD = 500, 70
_CUT_WEIGHT = 1 / 64
"""Text that is cut takes no room in the file, but it does take memory and time."""


class Step(Record):
    kind: str
    author: str
    role: str
    text: str = ""
    reasoning: str = ""
    calls: tuple[str, ...] = ()
    malformed: str = ""
    error: str | None = None
    fault: str | None = None
    tools: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What a user's own loop did before this turn."""


class Steps:
    def __init__(self, screen: Screen) -> None:
        self.numbers: dict[Step, int] = {}
        self._screen = cache(screen)

    def add(self, path: Path) -> tuple[int, ...]:
        room, notes = _room(path), loop_notes(path)
        steps = (self._step(event, notes.get(index, []), room) for index, event in enumerate(path))
        return tuple(self.numbers.setdefault(step, len(self.numbers)) for step in steps)

    def _step(self, event: Event, notes: list[str], room: int) -> Step:
        message, screen = event.message, self._screen
        return Step(
            kind=event.kind,
            author=event.author,
            role=message.role,
            text=screen(message.content, room),
            reasoning=screen(message.reasoning, room),
            calls=tuple(screen(str(call), room) for call in message.tool_calls),
            malformed=screen(message.malformed),
            error=event.error and screen(event.error),
            fault=event.fault,
            tools=tuple(screen(f"{tool.name} ({tool.effect}): {tool.description}") for tool in event.tools),
            notes=tuple(screen(note, room) for note in notes),
        )


def weight_of(episode: Episode, weighed: set[int]) -> float:
    """About how many characters it adds to the file, besides the texts whose hashes are in `weighed`."""
    room = _room(episode.path)
    new = {hash(text): len(text) for text in _texts(episode.path) if hash(text) not in weighed}
    weighed.update(new)
    return _EPISODE_OVERHEAD + sum(_STEP_OVERHEAD + min(size, room) + size * _CUT_WEIGHT for size in new.values())


def _room(path: Path) -> int:
    sizes = list(map(len, _texts(path)))
    return next((room for room in _ROOMS if sum(min(size, room) for size in sizes) <= _EPISODE_ROOM), _ROOMS[-1])


def _texts(path: Path) -> list[str]:
    messages = [event.message for event in path]
    return [text for each in messages for text in (each.content, each.reasoning, *map(str, each.tool_calls)) if text]
