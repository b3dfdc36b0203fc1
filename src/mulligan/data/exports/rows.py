"""From a run's examples and pairs to rows. Each candidate is entered in the ledger, and gives all its rows or none."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mulligan.core.record import digest
from mulligan.core.skills import BLAMELESS
from mulligan.data.examples import Example, load_example
from mulligan.data.exports.chat import Chat
from mulligan.data.exports.episodes import provenance
from mulligan.data.exports.format import Format, Json
from mulligan.data.exports.ledger import Ledger
from mulligan.data.exports.reasons import Refusal
from mulligan.data.exports.trl import TrlDpo
from mulligan.data.mistakes import find_mistakes
from mulligan.store import Candidate, Store

if TYPE_CHECKING:
    from mulligan.data.pairs import Pair

Rows = Iterator[tuple[list[Json], Json]]
"""The rows of each example, with its provenance."""


def example_rows(store: Store, fates: Iterable[tuple[Candidate, str | None]], format: Format, ledger: Ledger) -> Rows:
    for candidate, rejection in fates:
        if rejection:
            ledger.reject(candidate, rejection)
            continue
        example = load_example(store, candidate)
        try:
            chats = Chat.all_of(example.episode.path, example.review.trained)
            rows = [row for chat in chats for row in format.rows(chat)]
        except Refusal as refusal:
            ledger.reject(candidate, refusal.reason)
        else:
            ledger.accept(candidate, example, len(rows))
            yield rows, _meta(example)


def pair_rows(store: Store, pairs: Iterable["Pair | str"], format: TrlDpo, ledger: Ledger) -> Rows:
    candidates = {candidate.id: candidate for candidate in store.candidates() if not candidate.review.rejection}
    seen: set[str] = set()
    for pair in pairs:
        if isinstance(pair, str):
            ledger.reject(None, pair)
            continue
        candidate = candidates[pair.chosen.id]
        example = Example(pair.chosen, candidate.review)
        try:
            _require_one_turn_to_decide(store, pair, example)
            row = format.pair(Chat.of(pair.chosen.path, [pair.branch]), Chat.of(pair.rejected.path, [pair.branch]))
            if (content := digest(row)) in seen:  # episodes that differ only later are now the same
                raise Refusal("duplicate")
        except Refusal as refusal:
            ledger.reject(candidate, refusal.reason)
        else:
            seen.add(content)
            ledger.accept(candidate, example, 1)
            yield [row], _meta(example) | {"rejected": pair.rejected.id, "turn": pair.branch, "guided": pair.guided}


def with_provenance(examples: Rows, format: Format, ledger: Ledger, scratch: Path) -> Iterator[Json]:
    """A family's weight is known only after the last example, so the rows wait on disk until then."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=scratch) as spool:
        spool.writelines(json.dumps(example) + "\n" for example in examples)
        spool.seek(0)
        for rows, meta in map(json.loads, spool):
            meta["weight"] = ledger.families[meta["family"]].weight
            if format.read_by_arrow:  # it cannot guess a type from a null or an empty list
                meta |= {"parent": meta["parent"] or "", "faults": ",".join(meta["faults"])}
            yield from (row | {"meta": meta} for row in rows)


def _meta(example: Example) -> Json:
    return provenance(example.episode) | {"scope": example.review.scope, "kind": example.kind}


def _require_one_turn_to_decide(store: Store, pair: "Pair", chosen: Example) -> None:
    """Two episodes can part at a harmless turn. Cut there, the pair would blame it for a later mistake."""
    if pair.branch not in chosen.review.trained:
        raise Refusal("chosen_turn_not_trained")
    rejected = pair.rejected.path
    if rejected[pair.branch].kind == "interrupted" and not rejected[pair.branch].message.tool_calls:
        raise Refusal("turn_cut_off")
    diagnosis = store.findings.diagnosis(pair.rejected.id) or next(iter(find_mistakes(rejected)), None)
    if diagnosis is None:
        if any(event.kind in ("action", "interrupted") for event in rejected[pair.branch + 1 :]):
            raise Refusal("wrong_turn_unknown")  # with no later turn, nothing is cut
    elif diagnosis.message_index != pair.branch or diagnosis.cause in BLAMELESS:
        raise Refusal("wrong_turn_elsewhere")
