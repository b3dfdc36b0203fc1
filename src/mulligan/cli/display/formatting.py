"""The lines, cells and tables that results are shown with."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from rich import box
from rich.table import Table

from mulligan.cli.text import printable
from mulligan.core.tree import Path
from mulligan.data.examples import Funnel
from mulligan.data.stats import Outcomes
from mulligan.evaluation.rates import Change, Rate, Share

LISTED = 20


def dialogue(path: Path, start: int, trained: Collection[int] = ()) -> Iterator[str]:
    for index, event in enumerate(path[start:], start):
        speaker = event.kind if event.kind in ("aside", "interrupted") else event.message.role
        text = " ".join([event.message.content, *map(str, event.message.tool_calls)]).strip()
        yield f"{index:>4}{'*' if index in trained else ' '}{speaker:>11}  " + text.replace("\n", "\n" + " " * 18)


def outcome_line(counts: Outcomes) -> str:
    return f"{counts.episodes} episodes: {counts.passed} passed, {counts.failed} failed, {counts.unscored} unscored."


def count_list(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in Counter(counts).most_common())


def left_out(funnel: Funnel) -> str:
    return f"Left out: {count_list(funnel.rejections)}." if funnel.rejections else ""


def funnel_table(title: str, funnels: Mapping[str, Funnel]) -> Table:
    rows = ([name, f.candidates, f.examples, count_list(f.rejections)] for name, f in funnels.items())
    return table_of([title, "candidates", "examples", "rejections"], rows)


def with_interval(rate: Rate | Share) -> str:
    return f"{rate.rate:.0%} ({rate.interval[0]:.0%}-{rate.interval[1]:.0%})" if rate.interval else "none"


def share_cell(share: Share | None) -> str:
    return f"{with_interval(share)} {share.scored}/{share.planned}" if share else ""


def rate_cell(rate: Rate) -> str:
    return f"{with_interval(rate)}\n{rate.passed}/{rate.scored} of {rate.planned}"


def change_cell(change: Change | None) -> str:
    points = [100 * share for share in (change.difference, *change.interval)] if change else None
    return "{:+.0f} ({:+.0f} to {:+.0f})".format(*points) if points else ""


def first_lines(lines: Iterable[str]) -> Iterator[str]:
    lines = list(lines)
    yield from (f"  {line}" for line in lines[:LISTED])
    if len(lines) > LISTED:
        yield f"  and {len(lines) - LISTED} more, which --json lists"


def table_of(columns: list[str], rows: Iterable[Iterable[object]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    return table
