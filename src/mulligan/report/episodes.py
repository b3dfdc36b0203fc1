"""An episode as the page shows it."""

from dataclasses import dataclass

from mulligan.core.episode import Episode, Review
from mulligan.core.record import Record
from mulligan.core.skills import Diagnosis
from mulligan.core.texts import with_texts
from mulligan.report.catalogue import EXAMPLE, Outline
from mulligan.report.privacy import Screen, model_name
from mulligan.report.steps import Steps

_GUIDANCE_ROOM = 20_000


@dataclass(frozen=True)
class Case:
    """An episode, with what the run knows about it."""

    episode: Episode
    review: Review | None
    diagnosis: Diagnosis | None


class Card(Record):
    """Only what is named here leaves the run. A task's hidden data and its reference do not."""

    id: str
    parent: str | None = None
    method: str
    task: str
    family: str
    split: str
    round: int = 0
    model: str = ""
    agent: str = ""
    source: str = ""
    variant: str = ""
    faults: tuple[str, ...] = ()
    outcome: str
    stop_reason: str
    score: float | None = None
    judged: bool = False
    labelled: bool = False
    error: str = ""
    steps: tuple[int, ...]
    branch: int
    skill: str = ""
    guidance: str = ""
    fate: str = ""
    detail: str = ""
    scope: str = ""
    trained: tuple[int, ...] = ()
    """Empty unless it is an example: a duplicate or a vetoed episode gets no loss."""
    diagnosis: Diagnosis | None = None
    pattern: int | None = None
    """Its place among the report's patterns."""


def card_of(case: Case, outline: Outline, pattern: int | None, steps: Steps, screen: Screen) -> Card:
    episode, verdict, review = case.episode, case.episode.verdict, case.review or Review()
    example = outline.fate == EXAMPLE
    return Card(
        **{name: getattr(episode, name) for name in ("id", "parent", "method", "split", "round", "branch")},
        **{name: screen(getattr(episode, name)) for name in ("agent", "source", "variant", "skill")},
        **verdict.model_dump(exclude={"pass_mark", "error"}),
        task=screen(episode.task.id),
        family=screen(episode.task.family),
        model=screen(model_name(episode.model)),
        faults=tuple(screen(f"{fault.kind} in {fault.tool}") for fault in episode.faults),
        error=screen.error(verdict.error),
        steps=steps.add(episode.path),
        guidance=screen(episode.guidance, _GUIDANCE_ROOM),
        fate=outline.fate,
        detail="" if review.detail == verdict.error else screen.error(review.detail),
        scope=review.scope if example else "",
        trained=review.trained if example else (),
        diagnosis=with_texts(case.diagnosis, screen),
        pattern=pattern,
    )
