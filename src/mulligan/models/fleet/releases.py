"""Known weights, and for each kind of server how they are loaded and how it shows that it holds them."""

import asyncio
import os
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mulligan.core.errors import ModelError, MulliganError
from mulligan.core.record import digest
from mulligan.models.fleet.listing import Card, read_cards, short_name
from mulligan.models.lineage import local_identity

if TYPE_CHECKING:
    from httpx2 import Response

    from mulligan.models.fleet.control import Control

_STDERR = 2


@dataclass(frozen=True)
class Release(ABC):
    weights: str
    """A Hugging Face name or a folder."""
    served_as: str
    """The name that the servers were started with."""
    seconds: float
    """How long a server may take to load them."""

    via: ClassVar[str]
    replaces: ClassVar[bool] = True
    """Whether the server's earlier weights are gone."""
    loads_in_background: ClassVar[bool] = False

    @cached_property
    def identity(self) -> str:
        return f"{local_identity(self.weights)} by {self.via}"

    @cached_property
    def version(self) -> str:
        """No other weights are ever loaded under it."""
        return f"mulligan-{digest(self.identity)[:12]}"

    @property
    def name(self) -> str:
        """What a request asks for."""
        return self.version

    @abstractmethod
    async def is_on(self, server: "Control") -> bool: ...

    @abstractmethod
    async def load(self, server: "Control") -> None: ...


@dataclass(frozen=True)
class VllmAdapter(Release):
    base: str
    adapter: Path | None
    """None for the base itself."""

    via = "vllm"
    replaces = False

    @property
    def name(self) -> str:
        return self.version if self.adapter else self.served_as

    async def is_on(self, server: "Control") -> bool:
        cards = await _cards(server)
        base = cards.get(self.served_as)
        if base is None or short_name(base.source) != short_name(self.base):
            found = base.source if base else "nothing"
            raise MulliganError(
                f"{server.address} serves {found} as {self.served_as}, and training starts from {self.base}; "
                "serve those weights under that name, or mend model and [serve] weights"
            )
        return self.name in cards

    async def load(self, server: "Control") -> None:
        body = {"lora_name": self.name, "lora_path": str(self.adapter)}
        response = await server.post("load_lora_adapter", body, self.seconds)
        if not (response.is_success or await self.is_on(server)):
            raise MulliganError(
                f"{server.quote(response)}; start vLLM with VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, --enable-lora and a "
                f"--max-lora-rank of at least all the rounds' ranks together, where it can read {self.adapter}"
            )


@dataclass(frozen=True)
class SglangWeights(Release):
    via = "sglang"

    @property
    def name(self) -> str:
        return self.served_as

    async def is_on(self, server: "Control") -> bool:
        response = await _ask(server, "../model_info")
        try:
            return bool(response.json()["weight_version"] == self.version)
        except (ValueError, LookupError, TypeError):
            raise MulliganError(f"{server.address} reports no weight version; upgrade SGLang") from None

    async def load(self, server: "Control") -> None:
        body = {"model_path": self.weights, "weight_version": self.version, "flush_cache": True}
        response = await server.post("../update_weights_from_disk", body, self.seconds)
        if not response.is_success:
            raise MulliganError(f"{server.quote(response)}; check that the server can read {self.weights}")


@dataclass(frozen=True)
class ByCommand(Release):
    """Our text reaches the command as environment variables, so no shell can take it for code."""

    command: tuple[str, ...]
    folder: Path

    via = "command"
    loads_in_background = True

    async def is_on(self, server: "Control") -> bool:
        return self.name in await _cards(server)

    async def load(self, server: "Control") -> None:
        told = {"MULLIGAN_WEIGHTS": self.weights, "MULLIGAN_NAME": self.name, "MULLIGAN_URL": server.address}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": _STDERR}
        what = f"the [serve] command for {server.address}"
        try:
            process = await asyncio.create_subprocess_exec(
                *self.command, cwd=self.folder, env=os.environ | told, **streams
            )
        except OSError as error:
            raise MulliganError(f"{what} cannot start ({error.strerror}); check {self.command[0]}") from None
        try:
            code = await asyncio.wait_for(process.wait(), self.seconds)
        except TimeoutError:
            raise MulliganError(
                f"{what} did not end in time; have it start the server in the background, or raise [serve] timeout"
            ) from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if code:
            raise MulliganError(f"{what} exited with {code}; mend that, then run the same command")


async def _cards(server: "Control") -> dict[str, Card]:
    return read_cards((await _ask(server, "models")).content)


async def _ask(server: "Control", path: str) -> "Response":
    response = await server.get(path)
    if response.is_server_error or response.status_code == 429:
        raise ModelError(server.quote(response))
    if not response.is_success:
        raise MulliganError(f"{server.quote(response)}; check base_url, api_key_env and [serve] via")
    return response
