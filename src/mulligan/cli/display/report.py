"""Where the report is, and what it holds."""

from mulligan.cli.display.base import Parts, parts
from mulligan.pipeline.commands.view import Report


@parts.register
def _(result: Report) -> Parts:
    yield f"Wrote {result.out} ({result.size / 1e6:.1f} MB), with {result.shown} of {result.episodes} episodes."
    if result.sampled:
        yield (
            "They are a sample, and the counts cover the whole run. For others, pass --method, --family, --task, "
            "--episode, --outcome or --pattern, or raise --limit and --megabytes."
        )
