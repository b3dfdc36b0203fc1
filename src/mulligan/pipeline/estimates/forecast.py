"""Adds up the calls that stages would make."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from mulligan.core.episode import FIRST_ATTEMPTS
from mulligan.core.model import Usage
from mulligan.core.spending import cost_of
from mulligan.core.tasks import Task
from mulligan.methods.job import Job
from mulligan.models.counting import tokens_in
from mulligan.pipeline.estimates.pace import REPLY_TOKENS, Pace, pace_of_episodes, pace_of_tasks
from mulligan.pipeline.estimates.result import Estimate, Line, Outlay, Recipient, Span
from mulligan.pipeline.jobs import job_identity, load_runner
from mulligan.pipeline.options import AgentOptions
from mulligan.pipeline.roles import Role, helper
from mulligan.rollout.branching import Runner
from mulligan.store import Store
from mulligan.store.jobs import job_id

Item = TypeVar("Item")
_EPISODES_READ = 200
_TASKS_OPENED = 3
_INSTRUCTION_TOKENS = 400


@dataclass
class Forecast:
    run: Path
    store: Store
    runner: Runner | None
    basis: list[str] = field(default_factory=list)
    resumes: bool = True
    """False for stages whose model has yet to be trained, of which nothing stored is known."""
    _lines: list[tuple[Line, Role]] = field(default_factory=list)
    _paces: dict[str, Pace] = field(default_factory=dict)

    def runner_for(self, options: AgentOptions) -> Runner:
        return self.runner or load_runner(options)

    def job(self, stage: str, role: Role, options: AgentOptions, **settings: Any) -> Job:
        """The job that `open_job` would start or resume. It is only for reading."""
        runner, user = self.runner_for(options), helper(options, self.run, "user", options.user_model)
        id = job_id(stage, job_identity(runner, role, user, options, **settings)) if self.resumes else "unstarted"
        if stored := len(self.store.episode_ids(job=id)):
            self.basis.append(f"A {stage} job has {stored} episodes already, and those with a score are not counted.")
        return Job(id, self.store, runner, None, options.seed, settings.get("round", 0))

    async def pace(self, role: Role | None = None) -> Pace:
        """From this model's first attempts if there are any, or else from any model's."""
        if (name := role.name if role else "") not in self._paces:
            ids = [id for method in (*FIRST_ATTEMPTS, "eval-clean") for id in self.store.episode_ids(method=method)]
            episodes = [e for e in map(self.store.episode, spread(ids, _EPISODES_READ)) if e and e.path]
            episodes = [e for e in episodes if e.recorded or e.verdict.outcome != "unscored"]
            if runner := self.runner:
                episodes = [e for e in episodes if e.recorded or runner.factory.made(e)]
            if episodes:
                pace = pace_of_episodes([e for e in episodes if e.model == name] or episodes)
            else:
                assert runner, "without an environment, only stored episodes give a model work"
                tasks = runner.factory.tasks("train") or runner.factory.tasks("test")
                pace = await pace_of_tasks(runner, self.some_of(tasks))
            self._paces[name] = pace
            self.basis += [
                f"An episode is taken to be {pace.turns:.1f} calls, of {pace.prompt:,.0f} prompt and {pace.reply:,.0f} "
                f"sampled tokens each, and to fail {pace.failure_rate:.0%} of the time. That is from {pace.source}.",
                "The upper bound has every try fail and use all its turns and tokens. It holds unless a tool's result "
                f"or a user's turn is over {pace.longest_result:,} tokens. Retries of failed requests are not counted.",
            ]
        return self._paces[name]

    @staticmethod
    def some_of(tasks: Sequence[Task]) -> Sequence[Task]:
        return spread(tasks, _TASKS_OPENED)

    async def episodes(self, stage: str, role: Role, options: AgentOptions, count: Span, *, branch: bool) -> None:
        """A `branch` starts from the history of an earlier episode."""
        if count.at_most:
            pace, most = await self.pace(role), options.max_turns
            prompt = Span(pace.prompt, _longest_history(pace, options, (most - 1) / 2 + branch * most))
            prompt += Span.of(tokens_in(role.prompt.applied_to("")) if role.prompt else 0)
            reply = Span(pace.reply, options.max_tokens).capped(options.max_tokens)
            self._add(stage, role, count * Span(pace.turns, most).capped(most), prompt, reply)
            if user := helper(options, self.run, "user", options.user_model):
                turns = Span(pace.user_turns, most + 1).capped(most + 1)
                await self.questions(stage, user, options, count * turns, actor=role)
                self.basis.append("The upper bound allows one call to the simulated user for each turn of the agent.")

    async def questions(
        self,
        stage: str,
        role: Role,
        options: AgentOptions,
        calls: Span,
        *,
        actor: Role | None = None,
        transcripts: int = 1,
        max_tokens: int = 2048,
    ) -> None:
        """Calls that show a model whole transcripts, as a critic's do."""
        if calls.at_most:
            pace = await self.pace(actor)
            whole = Span(pace.prompt + pace.turns * pace.reply, _longest_history(pace, options, 2 * options.max_turns))
            prompt = whole * Span.of(transcripts) + Span.of(_INSTRUCTION_TOKENS)
            self._add(stage, role, calls, prompt, Span(REPLY_TOKENS, max_tokens).capped(max_tokens))

    def result(self) -> Estimate:
        groups: dict[tuple[str, str, str], list[Line]] = {}
        endpoints: dict[str, list[tuple[str, bool]]] = {}
        for line, role in self._lines:
            groups.setdefault((line.stage, line.role, line.model), []).append(line)
            for address in role.servers:
                endpoints.setdefault(address.public, []).append((role.part, bool(address.key)))
        lines = [group[0].model_copy(update=_totals(group)) for group in groups.values()]
        recipients = [
            Recipient(address=url, roles=sorted({part for part, _ in uses}), sent_key=any(key for _, key in uses))
            for url, uses in endpoints.items()
        ]
        return Estimate(**_totals(lines), lines=lines, endpoints=recipients, basis=list(dict.fromkeys(self.basis)))

    def _add(self, stage: str, role: Role, calls: Span, prompt: Span, sampled: Span) -> None:
        def outlay(calls: float, prompt: float, sampled: float) -> Outlay:
            usage = Usage(calls=ceil(calls), prompt_tokens=ceil(calls * prompt), sampled_tokens=ceil(calls * sampled))
            price = role.price or ((0, 0) if role.is_embedded else None)
            return Outlay(**dict(usage), cost=cost_of(usage, price) if price else None)

        if calls.at_most:
            expected = outlay(calls.expected, prompt.expected, sampled.expected)
            at_most = outlay(calls.at_most, max(prompt.at_most, prompt.expected), sampled.at_most)
            line = Line(stage=stage, role=role.part, model=role.name, expected=expected, at_most=at_most)
            self._lines.append((line, role))


@contextmanager
def forecasting(run: Path, runner: Runner | None) -> Iterator[Forecast]:
    """A run that does not exist yet is read as an empty one, if there is an environment to start it with."""
    with ExitStack() as stack:
        is_new = runner and not Store.exists(run)
        opening = Store.open(stack.enter_context(TemporaryDirectory()), "create") if is_new else Store.open(run)
        yield Forecast(run, stack.enter_context(opening), runner)


def spread(items: Sequence[Item], count: int) -> Sequence[Item]:
    return items[:: ceil(len(items) / count) or 1]


def _longest_history(pace: Pace, options: AgentOptions, turns: float) -> float:
    return pace.longest_opening + _INSTRUCTION_TOKENS + turns * (options.max_tokens + pace.longest_result)


def _totals(lines: Sequence[Line]) -> dict[str, Outlay]:
    def total(outlays: list[Outlay]) -> Outlay:
        costs = [outlay.cost for outlay in outlays if outlay.cost is not None]
        return Outlay(**dict(sum(outlays, Usage())), cost=sum(costs) if len(costs) == len(outlays) else None)

    return {"expected": total([line.expected for line in lines]), "at_most": total([line.at_most for line in lines])}
