"""Where a served model is, and which key it is sent."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, urlsplit

from mulligan.core.errors import MulliganError

_OPENAI = "https://api.openai.com/v1"
_BEFORE_A_URL = re.compile(r",\s*(?=\w+://|$)")  # a password or a query can hold a comma too


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    key: str | None = field(default=None, repr=False)

    @cached_property
    def server(self) -> str:
        """The scheme, host and port."""
        return f"{self._parts.scheme}://{self._parts.netloc.rpartition('@')[2]}"

    @cached_property
    def public(self) -> str:
        """Without a password or a query, either of which can be a secret."""
        return f"{self.server}{self._parts.path}"

    @property
    def _parts(self) -> SplitResult:
        try:
            return urlsplit(self.url)
        except ValueError:
            raise MulliganError("a base URL is not an HTTP address; give one like http://localhost:8000/v1") from None


def keyed(urls: Sequence[str] | None, api_key_env: str | None) -> tuple[Address, ...]:
    """A named key goes to each of the URLs that it was named with. OpenAI's own goes only to OpenAI's own."""
    if api_key_env is None:
        openai = (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        key = os.environ.get("OPENAI_API_KEY")
        return tuple(Address(url, key if url.rstrip("/") == openai else None) for url in urls or ())
    if not urls:
        raise MulliganError("a key goes only to the endpoint that you name with it; pass its base URL too")
    if not os.environ.get(api_key_env):  # not echoed: it may be the key itself, given by mistake
        raise MulliganError("the variable named for the API key is not set; export it, and give its name only")
    return tuple(Address(url, os.environ[api_key_env]) for url in urls)


def split_urls(given: object) -> object:
    """Each URL once, from a list or from one string with commas. Anything else is left for validation to refuse."""
    items: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, str) for item in items):
        return given
    urls = (url.strip() for item in items for url in _BEFORE_A_URL.split(item))
    return list({url.rstrip("/"): url for url in urls if url}.values()) or None
