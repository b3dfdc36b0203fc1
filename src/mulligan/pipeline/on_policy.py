"""Sets up `train --objective grpo`: what its groups start from, and what identifies the job."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.model import Model, Sampling
from mulligan.core.policy_settings import PolicySettings
from mulligan.core.record import digest
from mulligan.core.skills import BLAMELESS, Diagnosis
from mulligan.core.train_settings import TrainSettings
from mulligan.data.examples import load_example, select
from mulligan.data.review import PERTURB
from mulligan.diagnosis.investigation import Investigator
from mulligan.methods.on_policy.groups import Groups, ReflectionGroups, VerifierGroups
from mulligan.methods.on_policy.loop import OnPolicy
from mulligan.methods.on_policy.places import all_places, shuffled
from mulligan.methods.on_policy.recording import Policy
from mulligan.models.lineage import Lineage, local_identity
from mulligan.models.rendering import Renderer
from mulligan.pipeline.checkpoints import Checkpoint
from mulligan.pipeline.commands.collect import train_tasks
from mulligan.pipeline.commands.diagnose import investigate
from mulligan.pipeline.commands.import_episodes import adopt_imports
from mulligan.pipeline.commands.skills import usable_failures
from mulligan.pipeline.jobs import ENGINE_CONCURRENCY, load_runner, open_job
from mulligan.pipeline.metering import Account
from mulligan.pipeline.roles import Role
from mulligan.pipeline.train_options import TrainOptions
from mulligan.rollout.branching import Runner
from mulligan.store import Store


async def train_on_policy(run: Path, base: str, options: TrainOptions) -> tuple[Checkpoint, Lineage]:
    renderer = Renderer.load(base)
    opening = _with_verifier if options.reward == "verifier" else _with_reflection_reward
    async with opening(run, Policy(local_identity(base)), options) as (job, training):
        checkpoint = Checkpoint(run, job, base, options)
        if not (lineage := checkpoint.finished()):
            with checkpoint.drafting() as outputs:
                result = await training.train(base, renderer, outputs)
            tasks = {training.groups.task(place).fingerprint for place in all_places(options, options.batch_size)}
            lineage = checkpoint.publish(renderer, tasks, result)
    return checkpoint, lineage


@asynccontextmanager
async def _with_verifier(run: Path, policy: Policy, options: TrainOptions) -> AsyncIterator[tuple[str, OnPolicy]]:
    runner = load_runner(options)
    skills = runner.factory.skills(options.skills)
    if options.distill and not skills:
        raise MulliganError("distillation needs skills; mine some with `mulligan skills` and pass --skills")
    with Store.open(run, "create") as store:
        failures = await _failures(store, runner, options) if options.from_failures else []
        held_out = store.held_out_tasks()
    if not (tasks := [task for task in train_tasks(runner, options.dev_share) if task.fingerprint not in held_out]):
        raise MulliganError(f"{run} has held out every train task of {runner.factory.name}; use another run")
    identity: dict[str, Any] = _identity(options) | {
        "tasks": digest([task.fingerprint for task in tasks]),
        "failures": digest([(failure.id, found and found.message_index) for failure, found in failures]),
        "skills": digest(skills if options.distill else ()),
    }
    async with open_job(run, "train", runner, Role(policy), options, **identity) as job:
        assert job.agent is not None
        groups = VerifierGroups(job, options, shuffled(tasks, options.seed), shuffled(failures, options.seed), skills)
        yield job.id, _training(policy, job.agent.model, groups, options)


@asynccontextmanager
async def _with_reflection_reward(
    run: Path, policy: Policy, options: TrainOptions
) -> AsyncIterator[tuple[str, OnPolicy]]:
    barred = load_runner(options).factory.held_out(options.dev_share) if options.env or options.dev_share else set()
    with Store.open(run, "write") as store:
        chosen = [c for c, rejection in select(store) if c.method == PERTURB and not rejection and c.task not in barred]
        if not chosen:
            raise MulliganError(f"{run} has no perturbations; make some with `mulligan repair --method perturb`")
        chosen.sort(key=lambda candidate: candidate.content or "")
        examples = digest([candidate.content for candidate in chosen])
        identity = _identity(options) | {"model": policy.name, "max_tokens": options.max_tokens, "examples": examples}
        account = Account(store, options, "train", store.jobs.start("train", identity, {}))
        perturbed = [load_example(store, candidate).episode for candidate in shuffled(chosen, options.seed)]
        sampling = Sampling(temperature=options.temperature, max_tokens=options.max_tokens)
        groups = ReflectionGroups(perturbed, sampling, options.seed)
        yield account.work, _training(policy, account.metered(Role(policy), policy), groups, options)


def _identity(options: TrainOptions) -> dict[str, Any]:
    return {**options.part(TrainSettings).identity(), **options.part(PolicySettings).model_dump(), "objective": "grpo"}


def _training(policy: Policy, counted: Model, groups: Groups, options: TrainOptions) -> OnPolicy:
    settings, fitting = options.part(PolicySettings), options.part(TrainSettings)
    return OnPolicy(policy, counted, groups, settings, fitting, options.concurrency or ENGINE_CONCURRENCY)


async def _failures(store: Store, runner: Runner, options: TrainOptions) -> list[tuple[Episode, Diagnosis | None]]:
    await adopt_imports(store, runner, options.concurrency)
    stored = filter(None, map(store.episode, usable_failures(store, runner, options.dev_share)))
    failures = [failure for failure in stored if runner.factory.made(failure) and (runner.loop or not failure.agent)]
    await investigate(Investigator(store, runner), [failure.id for failure in failures], options.concurrency)
    own: list[tuple[Episode, Diagnosis | None]] = []
    for failure in failures:
        found = store.findings.diagnosis(failure.id)
        if not (found and found.cause in BLAMELESS):
            own.append((failure, found))
        elif found.source == "critic":  # a guess that the agent is blameless is no reason not to try
            own.append((failure, None))
    if own:
        return own
    raise MulliganError(f"{store.folder} has no failure in {runner.factory.name} to start from; collect some first")
