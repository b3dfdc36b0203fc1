"""Opens everything that a stage needs in order to run episodes."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.model import Sampling
from mulligan.envs.loading import EnvironmentFactory
from mulligan.envs.names import BUILT_IN
from mulligan.methods.job import Job
from mulligan.pipeline.options import AgentOptions, EnvOptions
from mulligan.pipeline.roles import Role, beside
from mulligan.rollout.branching import Runner
from mulligan.rollout.loop import Agent
from mulligan.store import Store

DEFAULT_CONCURRENCY = 16
_ENGINE_CONCURRENCY = 128


def load_runner(options: EnvOptions) -> Runner:
    if options.env is None:
        raise MulliganError(f"no environment was named; pass --env with {', '.join(BUILT_IN)} or file.py:Class")
    return Runner(EnvironmentFactory(options.env, allow_external=options.allow_external))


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
    """`settings` are the stage's own that affect its results. Limits, concurrency and addresses do not."""
    sampling = Sampling(temperature=temperature, top_p=options.top_p, max_tokens=options.max_tokens)
    user = None
    if options.user_model is not None:
        user = beside(role, options.user_model, options.user_base_url, options.user_api_key_env)
    identity = {
        "environment": runner.factory.identity,
        "model": role.identity,
        "user_model": user.identity if user else None,
        **sampling.model_dump(),
        "max_turns": options.max_turns,
        "seed": options.seed,
        "round": round,
        **settings,
    }
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(role.open())
        simulator = None
        if user is not None:
            simulator = model if user == role else await stack.enter_async_context(user.open())
        store = stack.enter_context(Store.open(run, "create"))
        yield Job(
            id=store.jobs.start(stage, identity, role.address),
            store=store,
            runner=runner,
            agent=Agent(model, role.name, sampling, options.max_turns, simulator),
            seed=options.seed,
            round=round,
            concurrency=options.concurrency or (_ENGINE_CONCURRENCY if role.is_embedded else DEFAULT_CONCURRENCY),
        )
