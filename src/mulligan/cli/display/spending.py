"""What models were asked for, or would be, for a person at a terminal."""

from collections.abc import Iterator, Sequence

from rich.table import Table

from mulligan.cli.display.formatting import table_of
from mulligan.core.model import Usage
from mulligan.core.spending import Spent
from mulligan.pipeline.estimates.result import Estimate, Outlay

_FIGURES = ["calls", "prompt tokens", "sampled tokens", "cost"]


def spending_parts(spending: Sequence[Spent]) -> Iterator[str | Table]:
    if spending:
        rows = ([s.stage, f"{s.role}\n{s.model}", *_figures(s.usage, s.cost)] for s in spending)
        yield table_of(["stage", "role and model", *_FIGURES], rows)
    if guessed := sum(spent.guessed_calls for spent in spending):
        yield f"{guessed:,} calls reported no usage, so their tokens are counted from the length of the text."


def estimate_parts(estimate: Estimate) -> Iterator[str | Table]:
    def cells(expected: Outlay, at_most: Outlay) -> list[str]:
        pairs = zip(_figures(expected, expected.cost), _figures(at_most, at_most.cost), strict=True)
        return [f"{likely}\n({most})" if likely else "no price" for likely, most in pairs]

    if estimate.lines:
        rows = [[e.stage, f"{e.role}\n{e.model}", *cells(e.expected, e.at_most)] for e in estimate.lines]
        rows += [["all", "", *cells(estimate.expected, estimate.at_most)]] if len(rows) > 1 else []
        yield table_of(["stage", "role and model", *_FIGURES], rows)
        yield "Each figure is what to expect, with its upper bound in brackets."
    else:
        yield "No model would be called."
    yield from estimate.basis
    for endpoint in estimate.endpoints:
        key = "with a key" if endpoint.sent_key else "with no key"
        yield f"Transcripts would go to {endpoint.address}, {key}, for: {', '.join(endpoint.roles)}."
    if not estimate.endpoints:
        yield "Mulligan would send no transcript to an endpoint."


def _figures(usage: Usage, cost: float | None) -> list[str]:
    counts = (usage.calls, usage.prompt_tokens, usage.sampled_tokens)
    return [*(f"{count:,}" for count in counts), "" if cost is None else f"{cost:,.4f}"]
