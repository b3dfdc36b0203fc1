"""A client for AgentGym's environment servers."""

from functools import cache

from mulligan.core.errors import EnvError, MulliganError
from mulligan.envs.benchmarks.agentgym.dialects import DIALECTS, Instance
from mulligan.envs.benchmarks.agentgym.environment import AgentGym
from mulligan.envs.benchmarks.agentgym.server import Server
from mulligan.envs.benchmarks.consoles import Pool

_server_at = cache(Server)


def environment_for(variant: str) -> type[AgentGym]:
    """`agentgym:URL`. The server says which environment it holds."""
    server = _server_at(variant)
    try:
        dialect = next((dialect for dialect in DIALECTS if dialect.is_served_by(server)), None)
    except EnvError as error:
        raise MulliganError(f"{error}; start it, or check the address") from None
    if dialect:
        return _environment(server, dialect)
    known = ", ".join(dialect.__name__ for dialect in DIALECTS)
    raise MulliganError(f"the server at {server.address} holds none of AgentGym's {known}; check the address")


@cache
def _environment(server: Server, dialect: type[Instance]) -> type[AgentGym]:
    """One class for each server, so that all the commands in a process share its instances."""
    pool = Pool(lambda: dialect(server), dialect.most_at_once)
    members = {"dialect": dialect, "rules": dialect.rules, "pool": pool, "__module__": AgentGym.__module__}
    return type(f"AgentGym{dialect.__name__}", (AgentGym,), members)
