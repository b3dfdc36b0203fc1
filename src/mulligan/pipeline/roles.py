"""From options to models: which one plays a role, where it is, and which key it is sent."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from mulligan.core.errors import MulliganError
from mulligan.core.model import Model
from mulligan.core.record import digest
from mulligan.core.spending import Price
from mulligan.models.lineage import local_identity
from mulligan.models.prompting import Prompt, Prompted
from mulligan.pipeline.model_options import ModelTable
from mulligan.pipeline.options import AgentOptions
from mulligan.store import Store

_OPENAI = "https://api.openai.com/v1"
_PARTS = {f"{part}_model": part for part in ("user", "critic", "miner", "reflector")} | {"baseline": "baseline"}


@dataclass(frozen=True)
class Role:
    model: Any
    """A name or folder, or an object that implements `Model`."""
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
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

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.model, str | Path) and not self.base_url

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
        if self.base_url:
            return f"served {self.name}" + (f" with extra {digest(self.extra)}" if self.extra else "")
        return local_identity(self.name) if self.is_embedded else self.name

    @property
    def endpoint(self) -> str | None:
        """The server, without a password."""
        return f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}" if self.base_url else None

    @property
    def _url(self) -> SplitResult:
        try:
            return urlsplit(self.base_url or "")
        except ValueError:
            raise MulliganError("a base URL is not an HTTP address; give one like http://localhost:8000/v1") from None

    @property
    def address(self) -> dict[str, Any]:
        """What later stages need to find the model again. A password or query in the URL can be a secret."""
        if self.base_url:
            return {"model": self.name, "base_url": f"{self.endpoint}{self._url.path}", "had_extra": bool(self.extra)}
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

    def _load(self) -> Model:
        # Imported here because each back end takes a while to import, and a command needs one at most.
        if self.base_url:
            from mulligan.models.endpoint import EndpointModel

            return EndpointModel(
                self.name, self.base_url, api_key=self.api_key, timeout=self.timeout, extra_body=self.extra
            )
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


def beside(actor: Role, model: Any, base_url: str | None = None, api_key_env: str | None = None) -> Role:
    """Another role. Without an address of its own, it is wherever the actor is."""
    table = ModelTable.read(model, "other", base_url=base_url, api_key_env=api_key_env)
    return _placed(table, actor)


def check_roles(*stages: AgentOptions, run: Path) -> None:
    """Finds a bad table, a missing key or a missing price before anything has been spent."""
    roles = [actor(options, run) for options in stages if options.model is not None]
    for options in stages:
        roles += filter(None, (helper(options, run, part, getattr(options, key, None)) for key, part in _PARTS.items()))
    for role in roles:
        role.require_price(stages[0])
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


def _role(table: ModelTable, part: str, options: AgentOptions, run: Path) -> Role:
    base_url, api_key = options.base_url, _key(options.base_url, options.api_key_env)
    if not base_url and options.model is None:
        base_url = _stored_address(run).get("base_url")  # an address from a run's contents is never sent a key
    usual = Role(None, base_url, api_key, timeout=options.timeout, max_requests=options.max_requests)
    return replace(_placed(table, usual), part=part)


def _placed(table: ModelTable, usual: Role) -> Role:
    """A table with an address of its own never inherits a key."""
    base_url, api_key = usual.base_url, usual.api_key
    if table.local or table.base_url or table.api_key_env:
        base_url, api_key = table.base_url, _key(table.base_url, table.api_key_env)
    if not isinstance(table.name, str | Path):  # an object makes its own requests
        base_url = api_key = None
    if table.extra and not base_url:
        raise MulliganError("extra fields go in requests to an endpoint; give the model a base URL, or remove them")
    timeout, max_requests = table.timeout or usual.timeout, table.max_requests or usual.max_requests
    return Role(table.name, base_url, api_key, table.extra or {}, timeout, table.price, max_requests, label=table.label)


def _key(base_url: str | None, api_key_env: str | None) -> str | None:
    if api_key_env is None:
        is_openai = base_url and base_url.rstrip("/") == (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        return os.environ.get("OPENAI_API_KEY") if is_openai else None
    if not base_url:
        raise MulliganError("a key goes only to the endpoint that you name with it; pass its base URL too")
    if not os.environ.get(api_key_env):  # not echoed: it may be the key itself, given by mistake
        raise MulliganError("the variable named for the API key is not set; export it, and give its name only")
    return os.environ[api_key_env]
