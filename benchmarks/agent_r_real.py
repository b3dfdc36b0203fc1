"""Agent-R beside plain retries, with a real model on `warehouse` under faults.

Both get the same failures, the same fault schedules and the same most model calls for a failure. A retry stops at its
first verified pass, and Agent-R at its first verified revision.
"""

import argparse
import asyncio
import tempfile
from contextlib import aclosing
from dataclasses import dataclass, field

from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.core.model import Completion, Model, Request, Sampling, Usage
from mulligan.envs.loading import EnvironmentFactory
from mulligan.evaluation.revisions import revision_metrics
from mulligan.methods.agent_r import AgentR
from mulligan.methods.agent_r.critique import INSTRUCTIONS, read_judgement
from mulligan.methods.attempt import Attempt, Method
from mulligan.methods.collecting import collect
from mulligan.methods.job import Job
from mulligan.methods.repairing import Repairer
from mulligan.methods.resft import METHODS
from mulligan.models.local import LocalModel
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.loop import Agent
from mulligan.store import Store


@dataclass
class Metered:
    """Counts at the model, so the figures do not rest on what the methods report."""

    model: Model
    usage: Usage = field(default_factory=Usage)
    readable: list[bool] = field(default_factory=list)

    async def complete(self, request: Request) -> Completion:
        completion = await self.model.complete(request)
        self.usage += completion.usage
        if request.history[0].content == INSTRUCTIONS:
            self.readable.append(read_judgement(completion) is not None)
        return completion

    async def aclose(self) -> None:
        await self.model.aclose()


def retry_within(max_calls: int) -> Method:
    async def retry(attempt: Attempt) -> Branch | str:
        calls = [episode.usage.calls for episode in attempt.earlier]
        fits = sum(calls) + max([attempt.failure.usage.calls, *calls]) <= max_calls
        return await METHODS["retry"](attempt) if fits else "over_budget"

    return retry


async def compare(options: argparse.Namespace, model: Metered, store: Store) -> None:
    runner = Runner(EnvironmentFactory("warehouse"))
    sampling = Sampling(temperature=options.temperature, max_tokens=options.max_tokens)
    agent = Agent(model, options.model, sampling, options.max_turns)

    def new_job(stage: str) -> Job:
        return Job(store.jobs.start(stage, {}, {}), store, runner, agent, options.seed, concurrency=128)

    await collect(new_job("collect"), runner.factory.tasks("train")[: options.tasks], samples=1, faults=1, mistakes=0)
    failures = {failure.id: failure for failure in store.episodes(outcome="failed")}
    print(f"{len(failures)} of {options.tasks} episodes failed. Each gets at most {options.max_calls} model calls.\n")
    if not failures:
        return

    def share(count: int) -> str:
        return f"{count} ({count / len(failures):.0%})"

    print("| Method | With a verified passing path | With a verified revision | Calls | Tokens read | Tokens sampled |")
    print("|---|---|---|---|---|---|")
    methods = {"retry": retry_within(options.max_calls), "agent-r": AgentR(AgentRSettings(max_calls=options.max_calls))}
    for name, method in methods.items():
        job, model.usage = new_job(name), Usage()
        repairer = Repairer(job, {name: method}, (), attempts=options.max_calls)
        await repairer.repair_all(repairer.cases({id: failure.task.family for id, failure in failures.items()}))
        examples = [found for found in store.candidates() if found.job == job.id and not found.review.rejection]
        solved, revised = {e.task for e in examples}, {e.task for e in examples if e.method == "agent-r"}
        used = f"{model.usage.calls} | {model.usage.prompt_tokens} | {model.usage.sampled_tokens}"
        print(f"| {name} | {share(len(solved))} | {share(len(revised))} | {used} |")
    print(f"\n{sum(model.readable)} of {len(model.readable)} critiques were readable.")
    if metrics := revision_metrics(store):
        print(f"Revisions: {metrics.revisions[0]}\nLoops in the failures: {metrics.loops[0]}")


async def run(options: argparse.Namespace) -> None:
    async with aclosing(Metered(LocalModel.load(options.model))) as model:
        with tempfile.TemporaryDirectory() as folder, Store.open(folder, "create") as store:
            await compare(options, model, store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a Hugging Face name or folder")
    parser.add_argument("--tasks", type=int, default=64)
    parser.add_argument("--max-calls", type=int, default=40, help="for each failure and method")
    parser.add_argument("--temperature", type=float, default=1.0)
    parser.add_argument("--max-turns", type=int, default=5)
    parser.add_argument("--max-tokens", type=int, default=56)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(run(parser.parse_args()))


if __name__ == "__main__":
    main()
