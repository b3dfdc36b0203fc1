"""`label`: a person's word on episodes, from a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mulligan.core.episode import Episode, Label, Review
from mulligan.core.errors import MulliganError
from mulligan.core.files import parse
from mulligan.core.record import Record
from mulligan.core.rows import column_key, is_csv, read_rows
from mulligan.data.exports.pseudonyms import Pseudonyms
from mulligan.data.review import review_log
from mulligan.diagnosis.investigation import labelled
from mulligan.store import Store
from mulligan.store.findings import Basis


class Labelled(Record):
    labels: int
    outcomes_changed: int
    wrong_turns: int
    vetoes: int


def label(run: str | Path, file: str | Path) -> Labelled:
    """Load outcomes, wrong turns and vetoes from CSV or JSON Lines. Either every label is stored, or none is."""
    with Store.open(run, "write") as store:
        labels: dict[str, Label] = {}
        pseudonyms = Pseudonyms(store)
        for place, row in _rows(Path(file)):
            episode = store.find(pseudonyms.real(str(row.pop("id", ""))), where=f"{place}: ")
            if unknown := [key for key in row if key not in Label.model_fields]:
                raise MulliganError(f"{place}: unknown column {unknown[0]!r}; use id, {', '.join(Label.model_fields)}")
            earlier = store.findings.label(episode.id) or Label()
            new = _checked(parse(Label, dict(earlier) | row, where=f"{place}: "), episode, place)
            if labels.setdefault(episode.id, new) != new:
                raise MulliganError(f"{place}: episode {episode.id} has another label further up; keep one")
        store.findings.add_labels(labels)
        episodes = [episode for episode in map(store.episode, labels) if episode]
        for episode in episodes:
            _apply(store, episode, labels[episode.id])
    return Labelled(
        labels=len(labels),
        outcomes_changed=sum(episode.verdict.labelled for episode in episodes),
        wrong_turns=sum(each.message_index is not None for each in labels.values()),
        vetoes=sum(each.veto for each in labels.values()),
    )


def _apply(store: Store, episode: Episode, label: Label) -> None:
    findings = store.findings
    if (found := labelled(findings.diagnosis(episode.id), label, episode)) and found.source == "label":
        findings.add_diagnosis(episode.id, found, findings.basis(episode.id) or Basis())
    elif episode.verdict.labelled:
        findings.forget_diagnosis(episode.id)
    # An imported outcome is only hearsay, so there a person's word decides whether the episode is an example.
    review = review_log(episode, hidden="") if episode.recorded else store.review(episode.id)
    if review and label.message_index in review.trained:
        trained = tuple(index for index in review.trained if index != label.message_index)
        review = Review(trained=trained, scope=review.scope) if trained else Review(rejection="nothing_to_train")
    if review:
        store.put_review(episode, review)


def _checked(label: Label, episode: Episode, place: str) -> Label:
    turns = [index for index, event in enumerate(episode.path) if event.kind in ("action", "interrupted")]
    if label.cause == "user_error":
        turns = [index for index, event in enumerate(episode.path) if event.author == "user"]
    if label.message_index is not None and label.message_index not in turns:
        raise MulliganError(f"{place}: message {label.message_index} cannot be the wrong turn; choose among {turns}")
    return label


def _rows(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for line, row in read_rows(file, "id"):
        named = {column_key(column): cell for column, cell in row.items() if cell != ("" if is_csv(file) else None)}
        choices = {key: str(named[key]).lower() for key in ("outcome", "cause") if key in named}
        yield f"{file}, line {line}", named | choices
