"""A server that a class declares, and the effects of its tools."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import AsyncFileLock

from mulligan.core.errors import EnvError, MulliganError, ToolError
from mulligan.core.messages import Effect
from mulligan.core.record import digest
from mulligan.envs.functions import Tool, filling
from mulligan.envs.resources import Held, Holdings, Resource, matches, patterns, require_extra
from mulligan.envs.schemas import Arguments, from_json_schema
from mulligan.envs.slots import Slot, slot_in
from mulligan.envs.state.folder import Folder

if TYPE_CHECKING:
    from mulligan.envs.mcp.connection import Connection


@dataclass(eq=False, repr=False, kw_only=True)
class _Server(Resource):
    read: Sequence[str] = ()
    """Names of tools, or patterns such as `list_*`. A name outranks a pattern, and `external` the others."""
    write: Sequence[str] = ()
    external: Sequence[str] = ()
    stand_ins: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """By name, what runs in place of an external tool."""
    hide: Sequence[str] = ()
    """Tools that the agent is not offered."""
    timeout: float = 120
    """Seconds to wait for any reply."""
    starts_late = True

    def _offered(self, connection: "Connection", holdings: Holdings, also_hidden: object = None) -> list[Tool]:
        names = [listed.name for listed in connection.tools]
        for given in (self.read, self.write, self.external, self.hide, list(self.stand_ins)):
            for pattern in patterns(given):
                if not any(matches(name, [pattern]) for name in names):  # a typo must not leave a tool unguarded
                    raise MulliganError(f"{self.name} has no tool {pattern}; its tools are {', '.join(names)}")
        shown = [t for t in connection.tools if t.name != also_hidden and not matches(t.name, patterns(self.hide))]
        effects = {t.name: self._declared(t.name) or self._by_default(t.annotations) for t in shown}
        if unknown := [name for name, effect in effects.items() if effect is None]:
            raise MulliganError(
                f"{self.name} does not say what {', '.join(unknown)} may change; list each in read, write or external"
            )

        def offer(listed: Any) -> Tool:
            def run(environment: Any, arguments: Arguments) -> Any:
                return connection.call(listed.name, **arguments)

            stand_in = self.stand_ins.get(listed.name)
            description, schema = holdings.shown([listed.description or "", listed.input_schema])
            interface = from_json_schema(listed.name, description, schema)
            effect = effects[listed.name] or "external"
            return Tool.of(interface, effect, filling(stand_in, holdings.provided) if stand_in else run)

        return [offer(listed) for listed in shown]

    def _declared(self, name: str) -> Effect | None:
        if name in self.stand_ins:
            return "write"
        lists: dict[Effect, Sequence[str]] = {"external": self.external, "read": self.read, "write": self.write}
        named = (effect for effect, given in lists.items() if name in patterns(given))
        return next(named, None) or next((e for e, given in lists.items() if matches(name, patterns(given))), None)

    def _by_default(self, hints: Any) -> Effect | None:
        if hints is None or (not hints.read_only_hint and hints.open_world_hint is None):
            return None
        return "read" if hints.read_only_hint else "external" if hints.open_world_hint else "write"


@dataclass(eq=False, repr=False)
class LocalMCP(_Server):
    """A server that each episode starts for itself, over stdio, in its own copy of the folder `cwd`.

    `env` is added to the server's variables. It may be a function of the environment, to pass on a clone's URL.
    """

    command: Sequence[str | PathLike[str]]
    _: KW_ONLY
    cwd: Folder
    env: Mapping[str, str] | Callable[[Any], Mapping[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.command, str) or not self.command:
            raise MulliganError('LocalMCP takes its command as a list, such as ["python", "server.py"]')

    def inputs(self) -> object:
        scripts = (path for path in map(Path, self.command[1:]) if path.is_absolute() and path.is_file())
        return [digest(script.read_bytes().hex()) for script in scripts]

    async def open(self, holdings: Holdings, environment: Any) -> Held:
        require_extra("mcp", "mcp")
        from mulligan.envs.mcp.connection import over_stdio

        if (folder := holdings.held.get(getattr(self.cwd, "name", ""))) is None or not folder.original:
            raise MulliganError(f'{self.name} needs a folder of its class: write files = Folder("..."), and cwd=files')
        variables = await holdings.run(self.env, environment) if callable(self.env) else self.env
        copies = [held for held in holdings.held.values() if held.original]
        program, *words = map(str, self.command)
        own = _in_copy(program, copies)  # unless it is in what the copy leaves out, such as a virtual environment
        command = [own if Path(own).is_file() else program, *(_in_copy(word, copies) for word in words)]
        env = {name: _in_copy(str(value), copies) for name, value in variables.items()}
        connection = await holdings.cleanup.enter_async_context(over_stdio(command, folder.address, env, self.timeout))
        return Held(connection, tools=self._offered(connection, holdings))


@dataclass(eq=False, repr=False)
class RemoteMCP(_Server):
    """A server at a URL. Its tools are external, unless `reset` can put it back before each episode.

    `reset` is the name of one of its tools, or a function without parameters. Episodes then take turns.
    """

    url: str
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict)
    reset: str | Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if self.write and not self.reset:
            raise MulliganError("every episode shares a remote server, so write= needs reset=; else use external=")

    def inputs(self) -> object:
        return None

    async def open(self, holdings: Holdings, environment: Any) -> Held:
        require_extra("mcp", "mcp")
        from mulligan.envs.mcp.connection import over_http

        turn = await self._take_turn(holdings) if self.reset else None
        if callable(self.reset):
            await self._reset(holdings, None)
        connection = await holdings.cleanup.enter_async_context(over_http(self.url, self.headers, self.timeout))
        if isinstance(self.reset, str):
            await self._reset(holdings, connection)
        tools = self._offered(connection, holdings, also_hidden=self.reset)
        if turn and turn.outer:  # the outer episode goes on from the start
            holdings.cleanup.push_async_callback(self._reset, holdings, connection)
        return Held(connection, tools=[_marking(tool, turn) for tool in tools] if turn else tools)

    async def _take_turn(self, holdings: Holdings) -> Slot:
        turn = await holdings.cleanup.enter_async_context(slot_in(self.url, 1))
        if turn.outer is None:  # other commands on this machine take turns too
            lock = Path(tempfile.gettempdir()) / f"mulligan-server-{digest(self.url)}.lock"
            await holdings.cleanup.enter_async_context(AsyncFileLock(lock))
        elif turn.outer.is_changed:
            raise MulliganError(f"{self.name} holds one episode at a time; close a session before opening another")
        return turn

    async def _reset(self, holdings: Holdings, connection: "Connection | None") -> None:
        try:
            if callable(self.reset):
                await holdings.run(self.reset)
            elif connection and self.reset:
                await connection.call(self.reset)
        except ToolError as error:
            raise EnvError(f"resetting {self.name} failed: {error}") from None

    def _by_default(self, hints: Any) -> Effect | None:
        return (super()._by_default(hints) or "write") if self.reset else "external"


def _marking(tool: Tool, turn: Slot) -> Tool:
    def run(environment: Any, arguments: Arguments) -> Any:
        turn.is_changed |= tool.spec.effect != "read"
        return tool.run(environment, arguments)

    return replace(tool, run=run)


def _in_copy(word: str, copies: Sequence[Held]) -> str:
    """A path into an original folder, alone or as in `--root=PATH`, becomes the same path in the episode's copy."""
    if found := re.fullmatch(r"([^/]*[=:]/*?|)(/[^/].*)", word):
        path = Path(found[2]).resolve()
        for held in copies:
            if path.is_relative_to(held.original):
                return f"{found[1]}{held.address / path.relative_to(held.original)}"
    return word
