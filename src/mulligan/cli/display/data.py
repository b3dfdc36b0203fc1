"""What was imported, stored, audited and exported."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    count_list,
    first_lines,
    funnel_table,
    left_out,
    outcome_line,
    table_of,
)
from mulligan.cli.display.spending import spending_parts
from mulligan.data.personal import in_words
from mulligan.data.stats import Outcomes
from mulligan.pipeline.commands.audit import Audit
from mulligan.pipeline.commands.export import Exported
from mulligan.pipeline.commands.import_episodes import Imported
from mulligan.pipeline.commands.label import Labelled
from mulligan.pipeline.commands.stats import RunStats


@parts.register
def _(result: Imported) -> Parts:
    yield f"{outcome_line(result)} {result.new} are new to the run. Formats: {count_list(result.formats)}"
    if result.skipped:
        yield f"Records that are no episode of their own: {count_list(result.skipped)}"
        yield from first_lines(f"{skip.place}: {skip.detail}" for skip in result.skips)
    if result.replay:
        yield f"Replay: {count_list(result.replay)}"


@parts.register
def _(result: Labelled) -> Parts:
    changes = f"{result.outcomes_changed} change an outcome, {result.wrong_turns} name a wrong turn"
    yield f"Stored {result.labels} labels: {changes}, and {result.vetoes} are vetoes."


@parts.register
def _(result: Exported) -> Parts:
    yield f"Wrote {result.examples} examples to {result.out}. {left_out(result)}"
    if beside := [file.name for file in result.files if file != result.out]:
        yield f"Beside it: {', '.join(beside)}"


@parts.register
def _(result: RunStats) -> Parts:
    yield outcome_line(result)
    yield f"Stop reasons: {count_list(result.stop_reasons)}"
    if result.causes:
        yield f"Causes of failure: {count_list(result.causes)}"
    yield from spending_parts(result.spending)
    rows = ([method, *dict(counts).values()] for method, counts in result.outcomes_by_method.items())
    yield table_of(["method", *Outcomes.model_fields], rows)
    yield funnel_table("method", result.funnel_by_method | {"all": result.funnel})
    yield funnel_table("family", result.funnel_by_family)
    if metrics := result.agent_r:
        loops = {round: sum(counts.repeats.values()) for round, counts in metrics.loops.items()}
        rows = (
            [n, r.scored, r.verified, f"{r.length:.1f}", f"{loops.get(n, 0):.2f}"] for n, r in metrics.revisions.items()
        )
        yield table_of(["Agent-R round", "revisions", "verified", "revision length", "loops a failure"], rows)


@parts.register
def _(result: Audit) -> Parts:
    replay = (
        f"replayed {result.replayed} examples" if result.replayed else "replayed none (--env replays every example)"
    )
    yield f"Checked {result.episodes} episodes, and {replay}: {len(result.violations)} violations."
    yield from first_lines(f"{v.guarantee}: episode {v.episode}: {v.detail}" for v in result.violations)
    yield f"Personal data in the examples: {in_words(result.personal_in_examples)}."
    yield f"In all episodes: {in_words(result.personal_in_episodes)}."
