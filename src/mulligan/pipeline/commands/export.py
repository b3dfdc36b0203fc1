"""The `export` stage."""

import logging
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.redaction import Redactor
from mulligan.data.examples import Funnel, select
from mulligan.data.exports import FORMATS, Format, Target
from mulligan.data.exports.card import data_card
from mulligan.data.exports.destination import drafts
from mulligan.data.exports.episodes import episode_row
from mulligan.data.exports.format import Json, write_lines
from mulligan.data.exports.ledger import Ledger
from mulligan.data.exports.pseudonyms import Pseudonyms
from mulligan.data.exports.redacted import RedactedStore
from mulligan.data.exports.rows import Rows, example_rows, pair_rows, with_provenance
from mulligan.data.exports.tokens import Tokens
from mulligan.data.exports.trl import TrlDpo
from mulligan.data.pairs import select_pairs
from mulligan.data.personal import Tally, in_words
from mulligan.pipeline.calling import command
from mulligan.pipeline.data_options import ExportOptions
from mulligan.pipeline.roles import require_local_extra, run_address
from mulligan.store import Store

log = logging.getLogger(__name__)


class Exported(Funnel):
    out: Path
    rows: int
    """Some formats need several rows for one example."""
    files: list[Path]
    """The export, then its data card and whatever its trainer needs."""
    personal: dict[str, int]
    """How many different emails, phone numbers and credentials it holds."""


@command(ExportOptions)
def export(run: Path, options: ExportOptions) -> Exported:
    """Write the run's examples for a trainer, with its config and a data card. Or write every episode."""
    write = _export_episodes if options.format == "episodes" else _export_examples
    redact = Redactor.named(options.redact)
    with Store.open(run) as store:
        result = write(store, RedactedStore(store, redact) if redact else None, options)
    if not result.rows:
        log.warning("Nothing was exported, so %s is empty: %s.", result.out, _why_empty(result, options))
    if result.personal:
        advice = "check it before it leaves" if redact else "--redact replaces it"
        log.warning("%s holds personal data (%s); %s.", result.out, in_words(result.personal), advice)
    return result


def _export_episodes(store: Store, redacted: RedactedStore | None, options: ExportOptions) -> Exported:
    fates: Counter[str | None] = Counter()
    tally, out, pseudonyms = Tally(), options.out, Pseudonyms(store)

    def rows() -> Iterator[Json]:
        for episode in store.episodes():
            if not options.method or episode.method in options.method:
                fates[None] += 1
                told = episode, store.findings.diagnosis(episode.id)
                tally.add(row := episode_row(*(redacted.hide(told, episode.task.fingerprint) if redacted else told)))
                yield pseudonyms.applied(row) if redacted else row

    with drafts(store.folder, out, [], overwrite=options.overwrite) as folder:
        write_lines(rows(), folder / out.name)
    return Exported(**dict(Funnel.of(fates)), out=out, rows=fates[None], files=[out], personal=tally.counts)


def _export_examples(store: Store, redacted: RedactedStore | None, options: ExportOptions) -> Exported:
    out, format, tally = options.out, _format(store.folder, options), Tally()
    shown = redacted or store
    card = format.target.beside("card.md")
    beside = [card, *format.side_files()]
    with drafts(store.folder, out, beside, overwrite=options.overwrite) as folder:
        if isinstance(format, TrlDpo):
            ledger, pairs = Ledger(shown), select_pairs(store, options.method, guided=options.guided)
            examples = pair_rows(shown, map(redacted.pair, pairs) if redacted else pairs, format, ledger)
        else:  # rows may be token ids, so their episodes are counted in their place
            ledger = Ledger(shown, tally.add_example)
            examples = example_rows(shown, select(shown, options.method, recorded=options.recorded), format, ledger)
        examples = _counted(examples, tally, text=isinstance(format, TrlDpo), meta=options.provenance)
        if redacted and options.provenance:
            pseudonyms = Pseudonyms(store)
            examples = ((rows, pseudonyms.applied(provenance)) for rows, provenance in examples)
        plain = chain.from_iterable(rows for rows, _ in examples)
        format.write(
            with_provenance(examples, format, ledger, folder) if options.provenance else plain, folder / out.name
        )
        tally.add([list(ledger.families), ledger.sources])
        described = data_card(format, ledger, tally.counts, redacted=bool(redacted))
        for name, text in {card: described, **format.side_files()}.items():
            (folder / name).write_text(text, "utf-8", newline="\n")
    files = [out, *(out.parent / name for name in beside)]
    return Exported(**dict(ledger.funnel), out=out, rows=ledger.rows, files=files, personal=tally.counts)


def _counted(examples: Rows, tally: Tally, *, text: bool, meta: bool) -> Rows:
    for rows, provenance in examples:
        if text or meta:
            tally.add([text and rows, meta and provenance])
        yield rows, provenance


def _format(run: Path, options: ExportOptions) -> Format:
    kind = FORMATS[options.format]
    if kind.suffixes and options.out.suffix not in kind.suffixes:
        raise MulliganError(f"{kind.name} goes by a file's suffix; end --out in {kind.suffixes[0]}")
    model = _findable(str(options.model)) if options.model else _local_model(run)
    is_wanted = kind.tokenizer == "optional" and (options.model or (model and find_spec("transformers")))
    if not (is_wanted or kind.tokenizer == "required"):
        return kind(Target(options.out, model))
    if model is None:
        raise MulliganError(
            f"{kind.name} needs a tokenizer, and the run has no local model; pass --model NAME_OR_FOLDER"
        )
    require_local_extra()
    from mulligan.models.rendering import Renderer

    return kind(Target(options.out, model, Tokens(Renderer.load(model))))


def _findable(model: str) -> str:
    """The config is read from the export's folder, where a relative path would lead elsewhere."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def _local_model(run: Path) -> str | None:
    try:
        address = run_address(run)
    except MulliganError:  # the run was imported, or its model was a Python object
        return None
    return None if "base_url" in address else str(address["model"])


def _why_empty(result: Exported, options: ExportOptions) -> str:
    if not result.rejections:
        return f"the run has nothing from {', '.join(options.method)}" if options.method else "the run has nothing yet"
    counts = ", ".join(f"{reason} {count}" for reason, count in result.rejections.items())
    return f"every candidate was left out ({counts}); the data card explains each reason"
