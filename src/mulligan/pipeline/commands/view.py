"""`view`: the run as one HTML file."""

import logging
import shlex
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.record import Record
from mulligan.core.redaction import Redactor
from mulligan.data.examples import belongs
from mulligan.data.exports.destination import drafts
from mulligan.data.exports.pseudonyms import Pseudonyms
from mulligan.data.personal import Tally, in_words
from mulligan.pipeline.calling import command
from mulligan.pipeline.view_options import ViewOptions
from mulligan.report.catalogue import Catalogue, Outline
from mulligan.report.content import Choice, content_of
from mulligan.report.page import page_of
from mulligan.store import Store

log = logging.getLogger(__name__)
_FILTERS = ("method", "family", "task", "episode", "outcome", "pattern")


class Report(Record):
    out: Path
    size: int
    """In bytes."""
    episodes: int
    """In the run. The report's counts cover them all."""
    shown: int
    """In the file."""
    sampled: bool
    """The limits, and not only the filters, have left episodes out."""
    personal: dict[str, int]
    """How many different emails, phone numbers and credentials the file holds."""


@command(ViewOptions)
def view(run: Path, options: ViewOptions) -> Report:
    """Write the run's report, as one HTML file that works offline."""
    out, redact = options.out or run / "report.html", Redactor.named(options.redact)
    if out.suffix.lower() not in (".html", ".htm"):
        raise MulliganError(f"a browser would not open {out} as a page; end --out in .html")
    with Store.open(run) as store, drafts(run, out, [], overwrite=options.overwrite) as folder:
        catalogue, pseudonyms = Catalogue(store), Pseudonyms(store)
        content = content_of(store, catalogue, _choice(store, catalogue, pseudonyms, options), redact, pseudonyms)
        size = (folder / out.name).write_bytes(page_of(content).encode())
    tally = Tally()
    tally.add(content)
    if tally.counts:
        advice = "check it before it leaves" if redact else "--redact replaces it"
        log.warning("%s holds personal data (%s); %s.", out, in_words(tally.counts), advice)
    held = {"episodes": len(catalogue.outlines), "shown": len(content.episodes)}
    return Report(out=out, size=size, **held, sampled=content.sampled, personal=tally.counts)


def _choice(store: Store, catalogue: Catalogue, pseudonyms: Pseudonyms, options: ViewOptions) -> Choice:
    ids = [store.find(pseudonyms.real(id)).id for id in options.episode]
    tasks = options.task and pseudonyms.with_real(options.task, {each.task for each in catalogue.outlines.values()})

    def matches(outline: Outline) -> bool:
        named = ((outline.id, ids), (outline.family, options.family), (outline.task, tasks))
        return (
            all(name in names for name, names in named if names)
            and (not options.method or belongs(outline.method, options.method))
            and options.outcome in (None, outline.outcome)
            and (not options.pattern or options.pattern.lower() in ": ".join(outline.pattern or ()).lower())
        )

    wanted = list(filter(matches, catalogue.outlines.values()))
    if not wanted and (filters := _filters(options)):
        raise MulliganError(f"no episode matches {filters}; `mulligan stats` lists the run's methods and families")
    if options.redact:
        hidden = {"episode": list(map(pseudonyms.of, ids)), "task": list(map(pseudonyms.for_name, options.task))}
        options = options.model_copy(update=hidden)
    return Choice(wanted, _filters(options), options.limit, options.megabytes * 1e6)


def _filters(options: ViewOptions) -> str:
    given = {name: value for name in _FILTERS if (value := getattr(options, name))}
    return " ".join(f"--{name} {shlex.quote(v if isinstance(v, str) else ','.join(v))}" for name, v in given.items())
