"""The data card: what an export holds, what it leaves out, and how to load it."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from mulligan.data.exports.format import Format
from mulligan.data.exports.ledger import Ledger
from mulligan.data.exports.reasons import REASONS
from mulligan.data.personal import in_words

_MEANINGS = {
    "kind": {
        "success": "The policy's own success.",
        "first_action": "The right action, in the place of a mistake that is not shown.",
        "recovery": "A mistake stays as context, and the way out of it is trained.",
    },
    "scope": {
        "replayed": "It ran, and a fresh environment gave the same results and verdict.",
        "executed": "It ran once in the environment.",
        "recorded": "It comes from an imported log. No environment has reproduced it, so it is not verified.",
    },
    "verdict": {
        "verifier": "The environment's verifier passed it.",
        "judged": "A model judge passed it, which is an opinion.",
        "labelled": "A label set the outcome, in place of the verifier.",
        "logged": "The imported log says that it passed.",
    },
}
_LIMITS = """\
- Deduplication removes exact copies only. It does not undo selection bias: keeping what passed favours easy tasks.
- The weights restore the mix of families, not the difficulty within one, and cannot bring back a family that has no \
example. No trainer applies them unless you make it. With `--provenance`, each row has its weight in `meta`.
- Repairs were checked for text and values from private guidance or hidden state. A paraphrase can escape that check.
- A mistake is masked if it lies before the branch point or a rule finds it. Any other detour in a success is trained.\
"""


def data_card(format: Format, ledger: Ledger, personal: dict[str, int], *, redacted: bool) -> str:
    done = "Personal values were replaced with stand-ins." if redacted else "Nothing was redacted on export."
    found = f"Different values that the built-in patterns find in the examples: {in_words(personal)}."
    privacy = ("## Personal data", f"{done} {found} The patterns do not find names or postal addresses.")
    return "\n\n".join([*_blocks(format, ledger), *privacy, "## Limits", _LIMITS]) + "\n"


def _blocks(format: Format, ledger: Ledger) -> Iterator[str]:
    funnel, target = ledger.funnel, format.target
    yield f"# Data card for {_code(target.out.name)}"
    rendered = f", rendered for {_code(target.model or '')}" if target.tokens else ""
    yield f"Examples: {funnel.examples}. Rows: {ledger.rows}. Format: `{format.name}`{rendered}."
    if not funnel.examples:
        yield "**The export is empty.** The funnel below says why."

    yield "## How to load it"
    yield format.notes()
    if command := format.command():
        yield "From this folder:"
        yield f"    {_printable(shlex.join(command))}"

    yield "## Where the examples come from"
    sources = (
        (aspect, _code(value), count, _MEANINGS.get(aspect, {}).get(value, ""))
        for aspect, counts in ledger.sources.items()
        for value, count in counts.most_common()
    )
    yield _table(("By", "Value", "Examples", "Meaning"), sources)

    yield "## Funnel"
    left_out, duplicates = funnel.candidates - funnel.examples, funnel.rejections.get("duplicate", 0)
    yield (
        f"Candidates: {funnel.candidates} = {funnel.examples} exported + {left_out} left out. "
        f"Deduplication removed {duplicates} of them."
    )
    if funnel.rejections:
        reasons = ((_code(name), count, _why(name)) for name, count in funnel.rejections.items())
        yield _table(("Reason", "Candidates", "Why"), reasons)

    yield "## Task families"
    yield "The pool is the first attempts. Giving each example its family's weight restores the pool's mix."
    families = (
        (
            _code(name),
            family.attempts,
            family.examples,
            *(f"{share:.1%}" for share in (family.retention, family.pool_share, family.example_share)),
            "none" if family.weight is None else f"{family.weight:.3f}",
        )
        for name, family in ledger.families.items()
    )
    yield _table(("Family", "Attempts", "Examples", "Retention", "Of the pool", "Of the examples", "Weight"), families)


def _why(reason: str) -> str:
    return REASONS.get(reason, "The method that made the candidate turned it down.")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _code(name: str) -> str:
    """A name from a run, as a code span that it can neither close nor break out of, even in a table."""
    return (
        "`" + re.sub(r"[`|<]", lambda found: f"\\x{ord(found[0]):02x}", _printable(name)) + "`" if name else "unnamed"
    )


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
