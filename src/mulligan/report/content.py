"""Everything that the page is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mulligan.core.record import Record, storable
from mulligan.core.redaction import Redactor
from mulligan.core.spending import Spent
from mulligan.core.texts import with_texts
from mulligan.data.exports.pseudonyms import Pseudonyms
from mulligan.data.exports.reasons import REASONS
from mulligan.evaluation.results import kept_evaluations
from mulligan.report.catalogue import EXAMPLE, Catalogue, Outline
from mulligan.report.counts import Counts, count
from mulligan.report.curves import Training, trainings
from mulligan.report.episodes import Card, Case, card_of
from mulligan.report.evaluations import Comparison, comparison_of, flipped_episodes
from mulligan.report.privacy import Screen, model_name
from mulligan.report.sample import Sample
from mulligan.report.steps import Step, Steps
from mulligan.store import Store

_REASONS = REASONS | {
    "on_policy_rollout": "It was trained on by its reward as it was sampled, and is no supervised example."
}
_TEXT_ROOM = 20_000


@dataclass(frozen=True)
class Choice:
    """Which episodes the file is to hold."""

    wanted: Sequence[Outline]
    filters: str
    """How they were asked for. Empty if all are wanted."""
    limit: int
    characters: float


class Summary(Record):
    name: str
    filters: str
    counts: Counts
    evaluations: tuple[Comparison, ...]
    trainings: tuple[Training, ...]
    spending: tuple[Spent, ...]


class Content(Record):
    summary: Summary
    redacted: bool
    sampled: bool
    """The limits have left out some of the episodes that were wanted, or of their branches."""
    reasons: dict[str, str]
    episodes: list[Card]
    steps: list[Step]


def content_of(
    store: Store, catalogue: Catalogue, choice: Choice, redact: Redactor | None, pseudonyms: Pseudonyms
) -> Content:
    evaluations, patterns = kept_evaluations(store.folder), catalogue.patterns
    sample = Sample(store, catalogue, choice.limit, choice.characters)
    sample.fill(choice.wanted, flipped_episodes(evaluations))
    outlines = _in_reading_order(catalogue, [catalogue.outlines[id] for id in sample.episodes])
    places = {outline.id: place for place, outline in enumerate(outlines)}
    cases = [Case(sample.episodes[id], store.review(id), store.findings.diagnosis(id)) for id in places]
    summary = Summary(
        name=storable(store.folder.resolve().name),
        filters=storable(choice.filters),
        counts=count(catalogue),
        evaluations=tuple(comparison_of(each, places) for each in evaluations),
        trainings=tuple(trainings(store)),
        spending=tuple(each.model_copy(update={"model": model_name(each.model)}) for each in store.ledger.spending()),
    )
    if redact:
        # In one call, so that what one episode gives away is hidden in the patterns and in every other episode too.
        witnesses = [store.episode(first.id) for first, *_ in patterns.values() if first.id not in places]
        summary, cases, _ = redact((summary, cases, witnesses))
        summary = with_texts(summary, pseudonyms.for_name)

    screen, numbers = Screen(store.folder), {key: number for number, key in enumerate(patterns)}
    steps = Steps(screen)
    cards = [
        card_of(case, outline, numbers[outline.pattern] if outline.pattern else None, steps, screen)
        for case, outline in zip(cases, outlines, strict=True)
    ]
    fates = {card.fate for card in cards} | dict(summary.counts.first_attempts.rejections).keys()
    return Content(
        summary=with_texts(summary, lambda text: screen(text, _TEXT_ROOM)),
        redacted=bool(redact),
        sampled=not sample.is_whole,
        reasons={name: reason for name, reason in _REASONS.items() if name in fates},
        episodes=[_disguised(card, pseudonyms) for card in cards] if redact else cards,
        steps=list(steps.numbers),
    )


def _disguised(card: Card, pseudonyms: Pseudonyms) -> Card:
    ids = {"id": pseudonyms.of(card.id), "parent": card.parent and pseudonyms.of(card.parent)}
    names = {"task": pseudonyms.for_name(card.task), "skill": pseudonyms.for_name(card.skill)}
    return card.model_copy(update=ids | names)


def _in_reading_order(catalogue: Catalogue, outlines: Iterable[Outline]) -> list[Outline]:
    """Each episode before its branches. Repaired failures come first, and then the other failures."""
    lines = [catalogue.lineage(outline) for outline in outlines]
    fruitful = {each.id for line in lines if len(line) > 1 and line[-1].fate == EXAMPLE for each in line}
    lines.sort(key=lambda line: [(not e.is_failure, e.id not in fruitful, e.method, e.id) for e in line])
    return [line[-1] for line in lines]
