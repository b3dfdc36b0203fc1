"""What a server says that it serves."""

import logging
import re
from typing import Any

from pydantic import BaseModel, ValidationError

from mulligan.core.errors import MulliganError

log = logging.getLogger(__name__)
_IN_THE_HUB_CACHE = re.compile(r"--([^/]+?)/snapshots/\w+/?$")


class Card(BaseModel):
    id: str
    root: str | None = None
    """Where vLLM loaded it from."""
    meta: dict[str, Any] | None = None
    """llama.cpp's figures."""

    @property
    def source(self) -> str:
        size = (self.meta or {}).get("size")
        return (self.root or self.id) + (f" of {size} bytes" if size else "")


class _Listing(BaseModel):
    data: list[Card]


def read_cards(reply: bytes) -> dict[str, Card]:
    """From the reply to /models. Empty if the server has no such list."""
    try:
        return {card.id: card for card in _Listing.model_validate_json(reply).data}
    except ValidationError:
        return {}


def short_name(source: str) -> str:
    """A model's name without its owner, or the place where one machine keeps it."""
    cached = _IN_THE_HUB_CACHE.search(source)
    return cached[1].rpartition("--")[2] if cached else source.rstrip("/").rpartition("/")[2]


class Census:
    """Notices servers that answer to one name with different models."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._servers: dict[str, str] = {}
        """The first server that was seen with each source."""

    def count(self, address: str, cards: dict[str, Card]) -> None:
        # A server with one model may answer to any name.
        card = cards.get(self._name) or (next(iter(cards.values())) if len(cards) == 1 else None)
        if card is None or card.source in self._servers:
            return
        if first := next(iter(self._servers), None):
            found = f"{self._servers[first]} serves {first}, and {address} serves {card.source}"
            if short_name(first) != short_name(card.source):
                raise MulliganError(f"{found}; the servers of one base URL list must all hold the same model")
            log.warning("%s. They are taken to be the same model.", found)
        self._servers[card.source] = address
