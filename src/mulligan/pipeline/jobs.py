"""Opens everything that a stage needs in order to run episodes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.model import Sampling
from mulligan.envs.loading import EnvironmentFactory
from mulligan.envs.names import BUILT_IN
from mulligan.methods.job import Job
from mulligan.models.prompting import Prompted
from mulligan.pipeline.metering import Account
from mulligan.pipeline.options import AgentOptions, EnvOptions
from mulligan.pipeline.roles import Role, helper
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Agent
from mulligan.rollout.own_agent.loading import OwnLoop
from mulligan.store import Store

DEFAULT_CONCURRENCY = 16
ENGINE_CONCURRENCY = 128
BUILT_IN_LOOP = "builtin"


def load_runner(options: EnvOptions) -> Runner:
    if options.env is None:
        raise MulliganError(f"no environment was named; pass --env with {', '.join(BUILT_IN)} or file.py:Class")
    factory = EnvironmentFactory(options.env, allow_external=options.allow_external)
    if isinstance(options, AgentOptions) and options.agent not in (None, BUILT_IN_LOOP):
        return Runner(factory, OwnLoop(options.agent, options.timeout))
    return Runner(factory)


def concurrency_for(role: Role, options: EnvOptions) -> int:
    usual = ENGINE_CONCURRENCY if role.is_embedded else DEFAULT_CONCURRENCY * max(len(role.servers), 1)
    return options.concurrency or usual


def job_identity(
    runner: Runner,
    role: Role,
    user: Role | None,
    options: AgentOptions,
    *,
    temperature: float,
    round: int = 0,
    **settings: Any,
) -> dict[str, Any]:
    """`settings` are the stage's own that affect its results. Limits, concurrency and addresses do not."""
    return {
        "environment": runner.factory.identity,
        **({"agent": runner.loop.identity} if runner.loop else {}),
        "model": role.identity,
        "user_model": user.identity if user else None,
        **_sampling(options, temperature).model_dump(),
        "max_turns": options.max_turns,
        "seed": options.seed,
        "round": round,
        **settings,
    }


@asynccontextmanager
async def open_job(
    run: Path,
    stage: str,
    runner: Runner,
    role: Role,
    options: AgentOptions,
    *,
    temperature: float,
    round: int = 0,
    **settings: Any,
) -> AsyncIterator[Job]:
    """The job's models are held to the limits in `options`, and their calls are counted under `stage`."""
    if options.agent is None:
        _refuse_to_change_loop(run)
    if runner.loop and settings.get("distill"):
        raise MulliganError("distillation cannot place a skill in the context of --agent; set distill to 0")
    user = helper(options, run, "user", options.user_model)
    identity = job_identity(runner, role, user, options, temperature=temperature, round=round, **settings)
    if stage == "repair":
        role = replace(role, part="repairer")
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(role.open())
        simulator = model if user is None or user == role else await stack.enter_async_context(user.open())
        store = stack.enter_context(Store.open(run, "create"))
        account = Account(store, options, stage, store.jobs.start(stage, identity, role.address))
        policy, sampling = account.metered(role, model), _sampling(options, temperature)
        person = account.metered(user, simulator) if user else None
        # A prompt under test is the agent's, and not that of its router or summariser.
        side = account.metered(replace(role, prompt=None), model.model) if isinstance(model, Prompted) else policy
        yield Job(
            id=account.work,
            store=store,
            runner=runner,
            agent=Agent(policy, role.name, sampling, options.max_turns, person, side_model=side),
            seed=options.seed,
            round=round,
            concurrency=concurrency_for(role, options),
        )
        account.settle()


def _refuse_to_change_loop(run: Path) -> None:
    """Code that a run names is never imported, and our loop would quietly measure another agent."""
    if not Store.exists(run):
        return
    with Store.open(run) as store:
        made = store.episode_ids(method="collect") or store.episode_ids(split="train")
        latest = store.episode(made[-1]) if made else None
    if latest and latest.agent:
        raise MulliganError(
            f"{run} was made with your own agent, {latest.agent.partition('@')[0]}; "
            f"pass --agent again, or --agent {BUILT_IN_LOOP} for Mulligan's loop"
        )


def _sampling(options: AgentOptions, temperature: float) -> Sampling:
    return Sampling(temperature=temperature, top_p=options.top_p, max_tokens=options.max_tokens)
