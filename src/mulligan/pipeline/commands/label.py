"""`label`: a person's word on episodes, from a file."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mulligan.core.episode import Episode, Label
from mulligan.core.errors import MulliganError
from mulligan.core.files import parse, read_text
from mulligan.core.record import Record
from mulligan.data.importers.records import read_records
from mulligan.data.review import review_log
from mulligan.store import Store


class Labelled(Record):
    labels: int
    outcomes_changed: int
    wrong_turns: int
    vetoes: int


def label(run: str | Path, file: str | Path) -> Labelled:
    """Load outcomes, wrong turns and vetoes from CSV or JSON Lines. Either every label is stored, or none is."""
    with Store.open(run, "write") as store:
        labels: dict[str, Label] = {}
        for place, row in _rows(Path(file)):
            episode = store.find(str(row.pop("id", "")), where=f"{place}: ")
            new = _checked(parse(Label, row, where=f"{place}: "), episode, place)
            if labels.setdefault(episode.id, new) != new:
                raise MulliganError(f"{place}: episode {episode.id} has another label further up; keep one")
        store.findings.add_labels(labels)
        episodes = [episode for episode in map(store.episode, labels) if episode]
        for episode in episodes:
            if episode.recorded:  # its outcome is only hearsay, so a person's word decides whether it is an example
                store.put_review(episode, review_log(episode, hidden=""))
    return Labelled(
        labels=len(labels),
        outcomes_changed=sum(episode.verdict.labelled for episode in episodes),
        wrong_turns=sum(each.message_index is not None for each in labels.values()),
        vetoes=sum(each.veto for each in labels.values()),
    )


def _checked(label: Label, episode: Episode, place: str) -> Label:
    turns = [index for index, event in enumerate(episode.path) if event.kind in ("action", "interrupted")]
    if label.cause == "user_error":
        turns = [index for index, event in enumerate(episode.path) if event.author == "user"]
    if label.message_index is not None and label.message_index not in turns:
        raise MulliganError(f"{place}: message {label.message_index} cannot be the wrong turn; choose among {turns}")
    return label


def _rows(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if file.suffix.lower() not in (".csv", ".tsv"):
        for line, record in read_records(file, on_read=lambda size: None):
            if not isinstance(record, dict):
                raise MulliganError(
                    f'{file}, line {line}: a label must be an object, such as {{"id": ..., "veto": true}}'
                )
            yield f"{file}, line {line}", {key: value for key, value in record.items() if value is not None}
        return
    lines = io.StringIO(read_text(file)).readlines()
    header = next((line for line in lines if line.strip()), "")
    rows = csv.reader(lines, delimiter=max(",;\t", key=header.count))
    cells = ([cell.strip() for cell in row] for row in rows if any(map(str.strip, row)))
    columns = [column.lower().replace(" ", "_") for column in next(cells, [])]
    if "id" not in columns:
        raise MulliganError(
            f"{file}: the first row must name the columns: id, and any of {', '.join(Label.model_fields)}"
        )
    for row in cells:
        place = f"{file}, line {rows.line_num}"
        if any(row[len(columns) :]):
            raise MulliganError(f"{place}: there are more cells than columns; quote any cell that holds a separator")
        named = {column: cell for column, cell in zip(columns, row, strict=False) if cell}
        yield place, named | {key: named[key].lower() for key in ("outcome", "cause") if key in named}
