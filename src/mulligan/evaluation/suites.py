"""Runs one model through the four suites."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, get_args

from mulligan.core.episode import Episode, Outcome
from mulligan.core.errors import EnvError
from mulligan.core.model import Usage
from mulligan.core.record import derive_seed
from mulligan.core.tasks import Split, Task
from mulligan.evaluation.histories import build_history
from mulligan.evaluation.rates import Change, Rate, paired_change
from mulligan.methods.job import Job, for_each
from mulligan.rollout.branching import Branch

Suite = Literal["clean", "faulted", "recovery", "held_out_faults"]
SUITES: tuple[Suite, ...] = get_args(Suite)


class SuiteScore(Rate):
    by_family: dict[str, Rate]
    by_kind: dict[str, Rate]
    """By the kind of fault or of mistake."""
    faults_fired: int
    """Episodes that met their scheduled fault. An agent that takes another route does not."""
    usage: Usage


@dataclass(frozen=True)
class Sheet:
    """One model's episodes, by suite and task fingerprint."""

    episodes: dict[Suite, dict[str, Episode]]
    unfrozen: set[str] = field(default_factory=set)
    """Tasks whose erroneous history an outage or a crash has kept from being made. They count as unscored."""

    def score(self, suite: Suite) -> SuiteScore:
        by_family: defaultdict[str, list[Outcome]] = defaultdict(list)
        by_kind: defaultdict[str, list[Outcome]] = defaultdict(list)
        episodes = self.episodes[suite].values()
        for episode in episodes:
            by_family[episode.task.family].append(episode.verdict.outcome)
            if episode.variant:
                by_kind[episode.variant].append(episode.verdict.outcome)
        missing: list[Outcome] = ["unscored"] * len(self.unfrozen) if suite == "recovery" else []
        return SuiteScore(
            **dict(Rate.of([episode.verdict.outcome for episode in episodes] + missing)),
            by_family={family: Rate.of(by_family[family]) for family in sorted(by_family)},
            by_kind={kind: Rate.of(by_kind[kind]) for kind in sorted(by_kind)},
            faults_fired=sum(any(event.fault for event in episode.path) for episode in episodes),
            usage=sum((episode.usage for episode in episodes), Usage()),
        )

    def change_from(self, baseline: "Sheet", suite: Suite) -> Change | None:
        before, after = (
            {task: episode.verdict.outcome for task, episode in sheet.episodes[suite].items()}
            for sheet in (baseline, self)
        )
        return paired_change(before, after)


async def run_suites(job: Job, tasks: Sequence[Task], split: Split) -> Sheet:
    """The first model to be evaluated on a task freezes its erroneous history, for every later one."""
    sheet = Sheet({suite: {} for suite in SUITES})
    environment = job.runner.factory.identity
    histories = job.store.histories(environment)

    async def play(item: tuple[Suite, Task]) -> None:
        suite, task = item
        origin = job.origin(f"eval-{suite}", task, split)
        if not job.stored(origin) and (briefing := await job.brief(origin)):
            branch = Branch(origin)
            if suite == "recovery" and (history := histories[task.fingerprint]):
                kind = f"{history.kind}, damaging" if history.damaging else history.kind
                branch = Branch(origin.model_copy(update={"faults": history.faults, "variant": kind}), history.path)
            elif suite != "clean":
                faults = briefing.schedule(derive_seed(origin.seed, "faults"), held_out=suite == "held_out_faults")
                if not faults:
                    return
                branch = Branch(origin.model_copy(update={"faults": faults, "variant": faults[0].kind}))
            await job.run(branch, briefing)
        if episode := job.store.episode(origin.id):
            sheet.episodes[suite][task.fingerprint] = episode

    async def freeze(task: Task) -> None:
        tries = [episode for suite in ("faulted", "clean") if (episode := sheet.episodes[suite].get(task.fingerprint))]
        if any(episode.verdict.outcome == "unscored" for episode in tries):
            return
        failure = next((episode for episode in tries if not episode.passed), None)
        with suppress(EnvError):  # a tool that crashes on the planted call leaves its task without a history
            histories[task.fingerprint] = await build_history(job.runner, task, await job.runner.brief(task), failure)
        job.store.freeze_history(environment, task, histories.setdefault(task.fingerprint, None))

    await job.for_each("eval", [(suite, task) for suite in SUITES if suite != "recovery" for task in tasks], play)
    await for_each("freeze", [task for task in tasks if task.fingerprint not in histories], freeze, job.concurrency)
    await job.for_each("eval recovery", [("recovery", task) for task in tasks if histories.get(task.fingerprint)], play)
    sheet.unfrozen.update(task.fingerprint for task in tasks if task.fingerprint not in histories)
    return sheet
