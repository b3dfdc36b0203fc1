"""From options to models: which one plays a role, where it is, and which key it is sent."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mulligan.core.errors import MulliganError
from mulligan.core.model import Model
from mulligan.models.lineage import local_identity
from mulligan.pipeline.options import AgentOptions
from mulligan.store import Store

_OPENAI = "https://api.openai.com/v1"


@dataclass(frozen=True)
class Role:
    model: Any
    """A name or folder, or an object that implements `Model`."""
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)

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
        return local_identity(self.name) if self.is_embedded else self.name

    @property
    def address(self) -> dict[str, Any]:
        """What later stages need to find the model again. A password or query in the URL can be a secret."""
        if self.base_url:
            url = urlsplit(self.base_url)
            return {"model": self.name, "base_url": f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"}
        if self.is_embedded:
            return {"model": str(Path(self.name).resolve()) if Path(self.name).is_dir() else self.name}
        return {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Model]:
        async with aclosing(self._load()) if isinstance(self.model, str | Path) else nullcontext(self.model) as model:
            yield model

    def _load(self) -> Model:
        # Imported here because each back end takes a while to import, and a command needs one at most.
        if self.base_url:
            from mulligan.models.endpoint import EndpointModel

            return EndpointModel(self.name, self.base_url, api_key=self.api_key)
        require_local_extra("; or pass --base-url for a served model")
        from mulligan.models.local import LocalModel

        return LocalModel.load(self.name)


def actor(options: AgentOptions, run: Path) -> Role:
    if options.model is not None:
        return _named(options.model, options.base_url, options.api_key_env)
    address = run_address(run)
    if options.base_url or options.api_key_env:
        return _named(address["model"], options.base_url, options.api_key_env)
    return Role(address["model"], address.get("base_url"))  # an address from a run's contents is never sent a key


def beside(actor: Role, model: Any, base_url: str | None, api_key_env: str | None) -> Role:
    """Another role. Without an address of its own, it is wherever the actor is."""
    if base_url or api_key_env:
        return _named(model, base_url, api_key_env)
    return Role(model, actor.base_url, actor.api_key)


def helper(options: AgentOptions, run: Path, model: Any, base_url: str | None, api_key_env: str | None) -> Role | None:
    """A role that can work without an actor, such as a critic on imported logs."""
    if model is None:
        return None
    if base_url or api_key_env:
        return _named(model, base_url, api_key_env)
    if options.base_url or options.model is not None:
        return _named(model, options.base_url, options.api_key_env)
    with Store.open(run) as store:
        return Role(model, (store.jobs.last_address("collect") or {}).get("base_url"))


def run_address(run: Path) -> dict[str, Any]:
    if Store.exists(run):
        with Store.open(run) as store:
            if address := store.jobs.last_address("collect"):
                return address
    raise MulliganError("no model was named; pass --model NAME, with --base-url if it is served")


def require_local_extra(alternative: str = "") -> None:
    if not all(find_spec(package) for package in ("torch", "transformers", "peft")):
        raise MulliganError(f"this needs the `local` extra: run pip install '.[local]' in your clone{alternative}")


def _named(model: Any, base_url: str | None, api_key_env: str | None) -> Role:
    if api_key_env is None:
        is_openai = base_url and base_url.rstrip("/") == (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        return Role(model, base_url, os.environ.get("OPENAI_API_KEY") if is_openai else None)
    if not base_url:
        raise MulliganError("a key goes only to the endpoint that you name with it; pass its base URL too")
    if not os.environ.get(api_key_env):  # not echoed: it may be the key itself, given by mistake
        raise MulliganError("the variable named for the API key is not set; export it, and give its name only")
    return Role(model, base_url, os.environ[api_key_env])
