"""From options to models: which one plays a role, where it is, and which key it is sent."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.model import Model
from mulligan.core.record import digest
from mulligan.core.spending import Price
from mulligan.models.address import Address, keyed
from mulligan.models.fleet.releases import Release
from mulligan.models.lineage import local_identity
from mulligan.models.meter import Meter
from mulligan.models.prompting import Prompt, Prompted
from mulligan.pipeline.model_options import ModelTable
from mulligan.pipeline.options import AgentOptions
from mulligan.store import Store

_PARTS = {f"{part}_model": part for part in ("user", "critic", "miner", "reflector")} | {"baseline": "baseline"}


@dataclass(frozen=True)
class Role:
    model: Any
    """A name or folder, or an object that implements `Model`."""
    servers: tuple[Address, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Fields for each request. They can hold a secret, so only their digest is ever stored."""
    timeout: float | None = None
    price: Price | None = field(default=None, compare=False)
    max_requests: int | None = field(default=None, compare=False)
    part: str = field(default="actor", compare=False)
    """The role that its calls are counted under."""
    label: str = ""
    prompt: Prompt | None = None
    """A change to the system prompt of each request."""
    release: Release | None = None
    """Makes the servers hold the weights that `model` names."""
    meter: Meter = field(default_factory=Meter, compare=False, repr=False)

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.model, str | Path) and not self.servers

    @property
    def has_weights(self) -> bool:
        """Whether its name is that of the weights which answer, so that their lineage can be read."""
        return self.is_embedded or self.release is not None

    @property
    def name(self) -> str:
        if isinstance(self.model, str | Path):
            return str(self.model)
        if not isinstance(name := getattr(self.model, "name", None), str):
            raise MulliganError("a run knows a model by its name; give the object a `name` that changes when it does")
        return name

    @property
    def identity(self) -> str:
        label = f" labelled {self.label}" if self.label else ""
        prompt = f" with prompt {digest(self.prompt.replacement, self.prompt.patch)}" if self.prompt else ""
        return self._weights + label + prompt

    @property
    def _weights(self) -> str:
        if self.servers:
            known_as = f"weights {self.release.identity}" if self.release else self.name
            return f"served {known_as}" + (f" with extra {digest(self.extra)}" if self.extra else "")
        return local_identity(self.name) if self.is_embedded else self.name

    @property
    def endpoint(self) -> str | None:
        """The server that every request goes to, unless a fleet chooses one for each."""
        return self.servers[0].server if len(self.servers) == 1 and not self.release else None

    @property
    def address(self) -> dict[str, Any]:
        """What later stages need to find the model again."""
        if self.servers:
            urls = ",".join(address.public for address in self.servers)
            return {"model": self._served_name, "base_url": urls, "had_extra": bool(self.extra)}
        if self.is_embedded:
            return {"model": str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name}
        return {}

    def require_price(self, options: AgentOptions) -> None:
        """The embedded engine is free."""
        if options.cost_limit and not (self.price or self.is_embedded):
            raise MulliganError(
                f"a cost limit needs the price of the {self.part}, {self.name}; "
                "pass --price PROMPT SAMPLED for --model, and put price in the table of any other model"
            )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Model]:
        async with aclosing(self._load()) if isinstance(self.model, str | Path) else nullcontext(self.model) as model:
            yield Prompted(model, self.prompt) if self.prompt else model

    @property
    def _served_name(self) -> str:
        return self.release.name if self.release else self.name

    def _connect(self, address: Address, **more: Any) -> Model:
        from mulligan.models.endpoint import EndpointModel

        settings: dict[str, Any] = {"api_key": address.key, "timeout": self.timeout, "extra_body": self.extra}
        return EndpointModel(self._served_name, address.url, **settings, **more)

    def _load(self) -> Model:
        # Imported here because each back end takes a while to import, and a command needs one at most.
        if self.endpoint:
            return self._connect(self.servers[0])
        if self.servers:
            from mulligan.models.fleet.routing import Fleet

            connect = partial(self._connect, max_retries=1)  # the next server is the better retry
            return Fleet(self._served_name, self.servers, connect, self.meter, self.release, self.timeout)
        require_local_extra("; or pass --base-url for a served model")
        from mulligan.models.local import LocalModel

        return LocalModel.load(self.name)


def actor(options: AgentOptions, run: Path, part: str = "actor") -> Role:
    model = options.model
    if model is None:
        address = run_address(run)
        model = {"name": str(address["model"])}  # never read as a table, which could choose a key
        if address.get("had_extra") and options.extra is None:
            raise MulliganError(
                "the run's model had extra fields, which are not stored; pass --extra again, or --extra '{}'"
            )
    return _role(ModelTable.read(model, part, extra=options.extra, price=options.price), part, options, run)


def helper(options: AgentOptions, run: Path, part: str, model: Any) -> Role | None:
    """A role other than the actor. It can work without one, as a critic does on imported logs."""
    return None if model is None else _role(ModelTable.read(model, part), part, options, run)


def check_roles(*stages: AgentOptions, run: Path) -> None:
    """Finds a bad table, a missing key or a missing price before anything has been spent."""
    roles = [actor(options, run) for options in stages if options.model is not None]
    for options in stages:
        roles += filter(None, (helper(options, run, part, getattr(options, key, None)) for key, part in _PARTS.items()))
    for role in roles:
        role.require_price(stages[0])
    _keep_off_changing_servers(roles)
    if stages[0].cost_limit and not (stages[0].price or any(role.price for role in roles)):
        raise MulliganError("a cost limit needs a price; pass --price PROMPT SAMPLED, for a million tokens of each")


def run_address(run: Path) -> dict[str, Any]:
    if address := _stored_address(run):
        return address
    raise MulliganError("no model was named; pass --model NAME, with --base-url if it is served")


def require_local_extra(alternative: str = "") -> None:
    if not all(find_spec(package) for package in ("torch", "transformers", "peft")):
        raise MulliganError(f"this needs the `local` extra: run pip install '.[local]' in your clone{alternative}")


def _stored_address(run: Path) -> dict[str, Any]:
    if not Store.exists(run):
        return {}
    with Store.open(run) as store:
        return store.jobs.last_address("collect") or {}


def _keep_off_changing_servers(roles: Sequence[Role]) -> None:
    changing = {at.server for role in roles if role.release and role.release.replaces for at in role.servers}
    for role in roles:
        if not role.release and any(address.server in changing for address in role.servers):
            raise MulliganError(
                f"{role.name} is on the actor's servers, whose weights each round replaces; "
                "give it a table with its own base_url, or with local = true"
            )


def _role(table: ModelTable, part: str, options: AgentOptions, run: Path) -> Role:
    model, release = (table.name.weights, table.name) if isinstance(table.name, Release) else (table.name, None)
    servers = _servers(table, options, run)
    if not isinstance(model, str | Path):  # an object makes its own requests
        servers = ()
    if table.extra and not servers:
        raise MulliganError("extra fields go in requests to an endpoint; give the model a base URL, or remove them")
    pace = (table.timeout or options.timeout, table.price, table.max_requests or options.max_requests)
    return Role(model, servers, table.extra or {}, *pace, part, table.label, release=release, meter=options.meter)


def _servers(table: ModelTable, options: AgentOptions, run: Path) -> tuple[Address, ...]:
    """A table with an address of its own never inherits a key, and an address from a run is never sent one."""
    usual = keyed(options.base_url, options.api_key_env)
    if table.local or table.base_url or table.api_key_env:
        return keyed(table.base_url, table.api_key_env)
    if usual or options.model is not None:
        return usual
    stored = ModelTable.read(None, "run", base_url=_stored_address(run).get("base_url"))
    return tuple(map(Address, stored.base_url or ()))
