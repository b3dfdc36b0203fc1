"""An arm's examples, under the cap on trained tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from mulligan.core.errors import MulliganError
from mulligan.core.record import digest
from mulligan.core.tokens import TokenExample
from mulligan.data.examples import Funnel, select
from mulligan.pipeline.comparison.sampling import Sampled
from mulligan.pipeline.courses import Item, Planner, sift

Example = Item[TokenExample]


@dataclass(frozen=True)
class Ration:
    shared: list[Example]
    own: list[Example]
    funnel: Funnel
    """Of the arm's own candidates."""
    repeated: list[Example]
    """These come twice in an epoch, to use what whole epochs leave of the cap."""
    epochs: int
    is_short: bool

    @property
    def epoch(self) -> list[Example]:
        return [*self.shared, *self.own, *self.repeated]

    @property
    def passes(self) -> float:
        return self.epochs * tokens_in(self.epoch) / tokens_in([*self.shared, *self.own])


def ration_for(planner: Planner, sampled: Sampled, cap: int) -> Ration:
    """`planner` gives what all arms share. It is never cut, and the arm's own examples get the rest of the cap."""
    shared, _ = sift(planner.examples())
    if (least := tokens_in(shared)) >= cap:
        raise MulliganError(
            f"the successes and the rehearsal take {least:,} trained tokens, which leaves none for repairs; "
            "raise trained_tokens under [compare] well above that"
        )
    seed, most_epochs = planner.options.seed, planner.options.epochs
    offered, funnel = sift(_own_examples(planner, sampled, {example.content for example in shared}))
    own = _draw(offered, cap - least, seed)
    fates = Counter[str | None](funnel.rejections) + Counter({None: len(own), "over_the_cap": len(offered) - len(own)})

    once = least + tokens_in(own)
    epochs = min(cap // max(once, 1), most_epochs)
    repeated = _draw([*shared, *own], cap // epochs - once, seed) if epochs < most_epochs else []
    longest = max((tokens_in([example]) for example in [*shared, *offered]), default=0)
    is_short = epochs == most_epochs and cap // epochs - once > longest
    return Ration(shared, own, Funnel.of(fates), repeated, epochs, is_short)


def tokens_in(examples: Sequence[Example]) -> int:
    """Those that get loss."""
    return sum(weight > 0 for example in examples for row in example.tokens for weight in row.weights)


def longest_turn(example: Example) -> int:
    return max(len(list(turn)) for row in example.tokens for trained, turn in groupby(row.weights, bool) if trained)


def _own_examples(planner: Planner, sampled: Sampled, seen: set[str]) -> Iterator[Example | str]:
    """Duplicates are found anew, since an example's twin may be among the tries that did not fit."""
    for candidate, rejection in select(planner.store, jobs=sampled.jobs) if sampled.jobs else ():
        if candidate.id not in sampled.kept:
            continue
        if rejection not in (None, "duplicate"):
            yield rejection
        elif (content := candidate.content or "") in seen:
            yield "duplicate"
        else:
            seen.add(content)
            yield planner.example(candidate)


def _draw(examples: Sequence[Example], room: int, seed: int) -> list[Example]:
    """At random, until the next does not fit. Going on with shorter ones would favour them."""
    drawn = []
    for example in sorted(examples, key=lambda example: digest(seed, example.content)):
        if (room := room - tokens_in([example])) < 0:
            break
        drawn.append(example)
    return drawn
