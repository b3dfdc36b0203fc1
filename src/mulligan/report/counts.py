"""The report's counts, which always cover the whole run.

Each number is a field of a record, since a redactor takes one in a list or a dict for text.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.record import Record
from mulligan.data.examples import Funnel
from mulligan.data.stats import ROLLOUTS, Outcomes, funnels_by
from mulligan.report.catalogue import EXAMPLE, Catalogue, Outline, PatternKey, grouped


class Group(Record):
    """Some episodes, and what became of the failures and the candidates among them."""

    name: str
    outcomes: Outcomes
    tried: int
    """Failures with a repair that ran."""
    mended: int
    """Failures with a repair that passed the verifier."""
    repaired: int
    """Failures with a repair that is an example."""
    candidates: int
    examples: int
    rejections: tuple[tuple[str, int], ...]


class Pattern(Record):
    cause: str
    pattern: str
    failures: int
    suspects: int
    """Logs without an outcome that show it."""
    verified: int
    repaired: int


class Counts(Record):
    episodes: Outcomes
    first_attempts: Group
    """With all of the run's candidates."""
    undiagnosed: int
    patterns: tuple[Pattern, ...]
    families: tuple[Group, ...]
    """Of the first attempts."""
    methods: tuple[Group, ...]


def count(catalogue: Catalogue) -> Counts:
    outlines = list(catalogue.outlines.values())
    firsts = [each for each in outlines if each.method in FIRST_ATTEMPTS]
    repairs = {
        failure.id: [each for each in catalogue.descendants(failure) if each.fate and each.method != ROLLOUTS]
        for failure in firsts
        if failure.is_failure
    }

    def group(name: str, members: Sequence[Outline], funnel: Funnel | None) -> Group:
        tries = [repairs[each.id] for each in members if repairs.get(each.id)]
        return Group(
            name=name,
            outcomes=_outcomes(members),
            tried=len(tries),
            mended=sum(any(each.outcome == "passed" or each.fate == EXAMPLE for each in some) for some in tries),
            repaired=sum(some[0].fate == EXAMPLE for some in tries),
            candidates=funnel.candidates if funnel else 0,
            examples=funnel.examples if funnel else 0,
            rejections=tuple(funnel.rejections.items()) if funnel else (),
        )

    def groups(members: dict[str, list[Outline]], funnels: dict[str, Funnel]) -> tuple[Group, ...]:
        return tuple(group(name, members.get(name, []), funnels.get(name)) for name in sorted({*members, *funnels}))

    def pattern(key: PatternKey, members: Sequence[Outline]) -> Pattern:
        counted, verified = group("", members, None), sum(each.verified for each in members)
        outcomes = {"failures": counted.outcomes.failed, "suspects": counted.outcomes.unscored}
        return Pattern(cause=key[0], pattern=key[1], **outcomes, verified=verified, repaired=counted.repaired)

    return Counts(
        episodes=_outcomes(outlines),
        first_attempts=group("", firsts, Funnel.of(Counter(rejection for _, rejection in catalogue.fates))),
        undiagnosed=sum(each.is_failure and not each.pattern for each in firsts),
        patterns=tuple(pattern(key, members) for key, members in catalogue.patterns.items()),
        families=groups(grouped(firsts, "family"), funnels_by("family", catalogue.fates)),
        methods=groups(grouped(outlines, "method"), funnels_by("method", catalogue.fates)),
    )


def _outcomes(outlines: Iterable[Outline]) -> Outcomes:
    return Outcomes.of(Counter(each.outcome for each in outlines))
