"""tau2's own environments, loaded once and copied cheaply."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import MethodType
from typing import Any

from tau2.environment.toolkit import ToolType
from tau2.utils import get_dict_hash

from mulligan.core.messages import ToolSpec
from mulligan.envs.benchmarks.tau2.arithmetic import calculate

World = Any
"""A `tau2.environment.environment.Environment`, which has no types."""


class Table(dict[str, Any]):
    """Shares a database's records until one is looked up by key, which is how a tool gets any that it changes."""

    def __init__(self, shared: dict[str, Any]) -> None:
        super().__init__(shared)
        self._shared = shared

    def __getitem__(self, key: str) -> Any:
        if (record := super().__getitem__(key)) is self._shared.get(key):
            record = self[key] = deepcopy(record)
        return record

    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        table = Table(self._shared)
        table.update(deepcopy(self._own(), memo))
        return table

    def changes(self) -> dict[str, Any]:
        own = {key: record.model_dump() for key, record in self._own().items()}
        before = {key: get_dict_hash(self._shared[key].model_dump()) for key in own if key in self._shared}
        return {key: record for key, record in sorted(own.items()) if get_dict_hash(record) != before.get(key)}

    def _own(self) -> dict[str, Any]:
        return {key: record for key, record in self.items() if record is not self._shared.get(key)}


@dataclass(frozen=True)
class Domain:
    agent_tools: tuple[ToolSpec, ...]
    user_tools: tuple[ToolSpec, ...]
    pristine: World


def new_world(name: str, solo_mode: bool = False) -> World:
    return deepcopy(load_domain(name, solo_mode).pristine)


def contents(toolkit: Any) -> dict[str, Any]:
    """The toolkit's database, without the records of a `Table` that are as they began."""
    tables = {name: table.changes() for name, table in toolkit.db if isinstance(table, Table)}
    return {**toolkit.db.model_dump(exclude=set(tables)), **tables}


@cache
def load_domain(name: str, solo_mode: bool) -> Domain:
    world = import_module(f"tau2.domains.{name}.environment").get_environment(solo_mode=solo_mode)
    domain = Domain(_specs(world.tools), _specs(world.user_tools) if world.user_tools else (), world)
    if name == "telecom":
        # A task with a bad VPN spoils this class attribute, and with it every later episode of the process.
        world.user_tools.default_vpn_details = deepcopy(world.user_tools.default_vpn_details)
    else:
        world.tools.calculate = calculate
        for field, records in list(world.tools.db):
            setattr(world.tools.db, field, Table(records))
        world.tools.get_db_hash = MethodType(_hash, world.tools)
    return domain


def _hash(toolkit: Any) -> object:
    """Two are equal exactly when tau2's hashes of the whole databases are."""
    return get_dict_hash(contents(toolkit))


def _specs(toolkit: Any) -> tuple[ToolSpec, ...]:
    return tuple(
        ToolSpec(
            **tool.openai_schema["function"], effect="write" if toolkit.tool_type(name) == ToolType.WRITE else "read"
        )
        for name, tool in toolkit.get_tools().items()
    )
