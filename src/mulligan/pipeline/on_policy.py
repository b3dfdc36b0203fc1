"""Sets up `train --objective grpo`: what its groups start from, and what identifies the job."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from mulligan.core.episode import Episode
from mulligan.core.errors import MulliganError
from mulligan.core.model import Sampling
from mulligan.core.policy_settings import PolicySettings
from mulligan.core.record import digest
from mulligan.core.skills import Diagnosis, load_skills
from mulligan.core.train_settings import TrainSettings
from mulligan.data.examples import load_example, select
from mulligan.diagnosis.investigation import Investigator
from mulligan.methods.job import Job
from mulligan.methods.on_policy.groups import Groups, ReflectionGroups, VerifierGroups
from mulligan.methods.on_policy.loop import OnPolicy
from mulligan.methods.on_policy.places import all_places, shuffled
from mulligan.models.lineage import Lineage, local_identity
from mulligan.models.rendering import Renderer
from mulligan.pipeline.checkpoints import Checkpoint
from mulligan.pipeline.commands.collect import train_tasks
from mulligan.pipeline.commands.diagnose import investigate
from mulligan.pipeline.commands.skills import usable_failures
from mulligan.pipeline.jobs import load_runner
from mulligan.pipeline.train_options import TrainOptions
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Agent
from mulligan.store import Store


async def train_on_policy(
    run: Path, base: str, options: TrainOptions, jobs: Collection[str]
) -> tuple[Checkpoint, Lineage]:
    settings, fitting = options.part(PolicySettings), options.part(TrainSettings)
    renderer = Renderer.load(base)
    identity = {**fitting.identity(), **settings.model_dump(), "objective": "grpo"}
    opening = _verifier_groups if settings.reward == "verifier" else _reflection_groups
    async with opening(run, base, options, jobs, identity) as (job, groups):
        checkpoint = Checkpoint(run, job, base, options)
        if not (lineage := checkpoint.finished()):
            with checkpoint.drafting() as outputs:
                result = await OnPolicy(groups, settings, fitting, options.concurrency or 128).train(
                    base, renderer, outputs
                )
            tasks = {groups.task(place).fingerprint for place in all_places(settings, fitting.batch_size)}
            lineage = checkpoint.publish(renderer, tasks, result)
    return checkpoint, lineage


@asynccontextmanager
async def _verifier_groups(
    run: Path, base: str, options: TrainOptions, jobs: Collection[str], identity: dict[str, Any]
) -> AsyncIterator[tuple[str, Groups]]:
    runner = load_runner(options)
    skills = load_skills(options.skills) if options.skills else list(runner.factory.cls.skills())
    if options.distill and not skills:
        raise MulliganError("distillation needs skills; mine some with `mulligan skills` and pass --skills")
    with Store.open(run, "create") as store:
        held_out = store.held_out_tasks()
        tasks = [task for task in train_tasks(runner, options.dev_share) if task.fingerprint not in held_out]
        failures = await _failures(store, runner, options) if options.from_failures else []
        identity |= {
            "tasks": digest([task.fingerprint for task in tasks]),
            "failures": digest([(failure.id, found and found.message_index) for failure, found in failures]),
            "skills": digest(skills if options.distill else ()),
            "model": local_identity(base),
        }
        sampling = Sampling(temperature=options.temperature, max_tokens=options.max_tokens)
        agent = Agent(None, base, sampling, options.max_turns)
        job = Job(store.jobs.start("train", identity, {"model": base}), store, runner, agent, options.seed)
        pools = shuffled(tasks, options.seed), shuffled(failures, options.seed)
        yield job.id, VerifierGroups(job, options, *pools, skills)


@asynccontextmanager
async def _reflection_groups(
    run: Path, base: str, options: TrainOptions, jobs: Collection[str], identity: dict[str, Any]
) -> AsyncIterator[tuple[str, Groups]]:
    with Store.open(run, "write") as store:
        chosen = [c for c, rejection in select(store, jobs=jobs) if c.method == "perturb" and not rejection]
        if not chosen:
            raise MulliganError(f"{run} has no perturbations; make some with `mulligan repair --method perturb`")
        chosen.sort(key=lambda candidate: candidate.content or "")
        perturbed = [load_example(store, candidate).episode for candidate in shuffled(chosen, options.seed)]
        sampling = Sampling(temperature=options.temperature, max_tokens=options.max_tokens)
        identity |= {
            "model": local_identity(base),
            "max_tokens": options.max_tokens,
            "examples": digest([candidate.content for candidate in chosen]),
        }
        yield store.jobs.start("train", identity, {"model": base}), ReflectionGroups(perturbed, sampling, options.seed)


async def _failures(store: Store, runner: Runner, options: TrainOptions) -> list[tuple[Episode, Diagnosis | None]]:
    stored = filter(None, map(store.episode, usable_failures(store, runner, options.dev_share)))
    failures = [failure for failure in stored if runner.factory.made(failure)]
    await investigate(Investigator(store, runner), [failure.id for failure in failures], options.concurrency)
    diagnosed = [(failure, store.findings.diagnosis(failure.id)) for failure in failures]
    blameless = ("evaluator_error", "user_error")
    if own := [(failure, found) for failure, found in diagnosed if not (found and found.cause in blameless)]:
        return own
    raise MulliganError(f"{store.folder} has no failure in {runner.factory.name} to start from; collect some first")
