"""What the stages that run episodes and train report."""

from mulligan.cli.display.base import Parts, parts
from mulligan.cli.display.formatting import (
    LISTED,
    change_cell,
    count_list,
    first_lines,
    funnel_table,
    left_out,
    outcome_line,
    rate_cell,
    table_of,
)
from mulligan.core.skills import Lift
from mulligan.pipeline.commands.collect import Collected
from mulligan.pipeline.commands.diagnose import Diagnosed
from mulligan.pipeline.commands.reflect import Reflected
from mulligan.pipeline.commands.repair import Repaired
from mulligan.pipeline.commands.skills import Mined
from mulligan.pipeline.commands.train import Trained


@parts.register
def _(result: Collected) -> Parts:
    yield outcome_line(result)


@parts.register
def _(result: Diagnosed) -> Parts:
    yield f"{result.failures} failures, {result.verified} with a verified diagnosis. {count_list(result.causes)}"
    if result.patterns:
        rows = ([p.failures, p.verified, p.cause, p.pattern, p.examples[0][:8]] for p in result.patterns[:LISTED])
        yield table_of(["failures", "verified", "cause", "pattern", "example"], rows)
    if result.suspect_verifier:
        yield f"The verifier is suspect on {len(result.suspect_verifier)} tasks:"
        yield from first_lines(f"task {task}: {why}" for task, why in result.suspect_verifier.items())
    if result.to_review:
        yield f"{len(result.to_review)} logs have no outcome. Read them with `show`, and `label` them, in this order:"
        yield from first_lines(
            f"{log.episode[:8]}: {'; '.join(log.signs) or 'no sign of trouble'}" for log in result.to_review
        )


@parts.register
def _(result: Mined) -> Parts:
    def passes(lift: Lift | None) -> list[str]:
        return [f"{lift.with_skill}/{lift.failures}", f"{lift.without_skill}/{lift.failures}"] if lift else []

    rows = ([skill.text, skill.mined_from or "", *passes(skill.lift)] for skill in result.skills)
    yield table_of(["skill", "mined from", "passes with it", "without"], rows)
    yield f"Wrote {len(result.skills)} skills to {result.out}."
    if result.no_skill:
        yield f"Contrasts that gave none: {count_list(result.no_skill)}"


@parts.register
def _(result: Repaired) -> Parts:
    if result.failures or not result.perturbed:
        yield f"Repaired {result.repaired} of {result.failures} failures."
    if result.perturbed:
        yield f"Perturbed {result.perturbed} verified passes."
    if result.by_method:
        yield funnel_table("method", result.by_method)


@parts.register
def _(result: Reflected) -> Parts:
    arms = {"first trial": result.first_trial, "plain retries": result.retry, "Reflexion": result.reflexion}
    rows = (
        [name, rate_cell(arm), arm.episodes, arm.usage.calls, arm.usage.sampled_tokens] for name, arm in arms.items()
    )
    yield table_of([f"{result.split} tasks", "passed", "episodes", "calls", "sampled tokens"], rows)
    yield f"Up to {result.trials} trials. A retry was started by: {result.retried_on}."
    if result.change:
        yield f"Reflexion against plain retries: {change_cell(result.change)} points."
    yield f"{result.vague} of {result.reflections} reflections were vague, and {result.still_vague} stayed so."
    if wrong := result.reflexion.wrongly_accepted:
        yield f"On {wrong} tasks Reflexion stopped at an answer that the verifier then failed."
    if spoiled := result.reflexion.spoiled:
        yield f"On {spoiled} tasks it retried a right answer, and lost it."
    if result.lifts:
        yield f"Measured {len(result.lifts)} lessons, which `mulligan lessons list` shows."


@parts.register
def _(result: Trained) -> Parts:
    steps, losses, metrics = (result.training[name] for name in ("steps", "losses", "metrics"))
    unit = {"dpo": "pairs", "grpo": "rollouts"}.get(result.objective, "examples")
    yield f"Trained on {result.examples} {unit} in {steps} steps. {left_out(result)}"
    if result.chats:
        yield f"Mixed in {result.chats.examples} chats. {left_out(result.chats)}"
    name, curve = ("reward", [step["reward"] for step in metrics]) if metrics else ("loss", losses)
    yield f"The {name} went from {curve[0]:.3f} to {curve[-1]:.3f}. Each step is logged in {result.log}"
    yield f"The checkpoint is {result.out}"
