"""Adds up the arms' evaluations, and pairs each with the starting model and the controls."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from mulligan.core.episode import Outcome
from mulligan.evaluation.rates import Change, Rate
from mulligan.evaluation.sheets import Key, Sheet
from mulligan.pipeline.comparison.results import ALL_SUITES, CONTROLS, START, SUCCESSES, Standing

Marks = Mapping[Key, tuple[str, Outcome]]
"""A sheet without its episodes: each one's group and outcome."""
BySeed = Mapping[int, Marks]


def marks_of(sheet: Sheet) -> Marks:
    return {key: (entry.group, entry.outcome) for key, entry in sheet.entries.items()}


def standings(arms: Mapping[str, BySeed]) -> tuple[dict[str, dict[str, Standing]], dict[str, str]]:
    """Each arm's standing in each suite, and each suite's best control. Arms that were not evaluated get none."""
    suites = list(dict.fromkeys(key.suite for marks in arms[START].values() for key in marks))
    found: dict[str, dict[str, Standing]] = {name: {} for name in arms}
    best_control = {}
    for suite in [*suites, ALL_SUITES] if len(suites) > 1 else suites:
        parts = {name: _within(suite, seeds) for name, seeds in arms.items() if seeds}
        rates = {name: _rate(*seeds.values()) for name, seeds in parts.items()}
        if controls := {name: rate for name in CONTROLS if name in rates and (rate := rates[name].rate) is not None}:
            best_control[suite] = max(controls, key=controls.__getitem__)
        rivals = {"over_start": START, "over_successes": SUCCESSES, "over_best_control": best_control.get(suite, "")}
        for name, seeds in parts.items():
            changes = {
                over: _change(parts[rival], seeds) if rival in parts and name not in (rival, START) else None
                for over, rival in rivals.items()
            }
            by_seed = {seed: _rate(marks).rate for seed, marks in seeds.items()}
            found[name][suite] = Standing(rate=rates[name], by_seed=by_seed, **changes)
    return found, best_control


def _within(suite: str, seeds: BySeed) -> BySeed:
    return {
        seed: {key: mark for key, mark in marks.items() if suite in (key.suite, ALL_SUITES)}
        for seed, marks in seeds.items()
    }


def _rate(*seeds: Marks) -> Rate:
    pooled = [mark for marks in seeds for mark in marks.values()]
    return Rate.of([outcome for _, outcome in pooled], (group for group, _ in pooled))


def _change(before: BySeed, after: BySeed) -> Change | None:
    """Each side counts with its mean over its seeds, so more seeds add no pairs."""
    old, new = _means(before), _means(after)
    return Change.of([(group, mean - old[key, group]) for (key, group), mean in new.items() if (key, group) in old])


def _means(seeds: BySeed) -> dict[tuple[Key, str], float]:
    passed = defaultdict(list)
    for marks in seeds.values():
        for key, (group, outcome) in marks.items():
            if outcome != "unscored":
                passed[key, group].append(outcome == "passed")
    return {place: fmean(each) for place, each in passed.items()}
