"""An episode with its repairs."""

from collections.abc import Iterator
from itertools import takewhile

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import dialogue
from mulligan.pipeline.commands.show import Reviewed, Shown
from mulligan.report.loops import loop_notes

_MARGIN = " " * 18


@parts.register
def _(result: Shown) -> Parts:
    yield from _episode(result, start=0)
    if found := result.diagnosis:
        yield f"First wrong turn: {found.message_index}, {found.cause} ({found.status}, from {found.source})."
        yield f"{found.evidence} {found.replay}"
    for branch in result.branches:
        yield ""
        inherited = zip(branch.episode.path[: branch.episode.branch], result.episode.path, strict=False)
        yield from _episode(branch, start=len(list(takewhile(lambda pair: pair[0] == pair[1], inherited))))
    yield "\n* marks a turn that gets loss."


def _episode(shown: Reviewed, start: int) -> Iterator[str]:
    episode, review = shown.episode, shown.review
    fate = f"; {review.rejection or f'accepted ({review.scope})'}" if review else ""
    verdict = f"{episode.verdict.outcome} ({episode.verdict.stop_reason}){fate} {episode.verdict.error}"
    yield f"{episode.id[:8]} {episode.method}, task {episode.task.id}: {verdict}"
    if episode.parent and not start:
        yield f"  branched from {episode.parent[:8]}"
    if episode.guidance:
        yield f"  withheld guidance: {episode.guidance}"
    notes = loop_notes(episode.path)
    for index, line in enumerate(dialogue(episode.path, start, trained=review.trained if review else ()), start):
        yield from (f"{_MARGIN}[{note}]".replace("\n", f"\n{_MARGIN}") for note in notes.get(index, ()))
        yield line
