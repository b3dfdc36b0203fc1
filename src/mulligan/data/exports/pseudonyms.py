"""A run's ids hash raw content, and would confirm a guess at a redacted value. These stand in for them."""

import hmac
import re
import secrets
from contextlib import suppress
from functools import cached_property

from mulligan.data.exports.format import Json
from mulligan.store import Store

_KEY_FILE = "redaction.key"
_HASH_OF_A_PROMPT = re.compile(r"log-[0-9a-f]{8}")


class Pseudonyms:
    """They are keyed by a secret that stays in the run, so every export of it gives the same ones."""

    def __init__(self, store: Store) -> None:
        self._store, self._file = store, store.folder / _KEY_FILE

    def applied(self, provenance: Json) -> Json:
        hidden = {name: self._of(id) for name in ("id", "parent", "rejected", "state") if (id := provenance.get(name))}
        if _HASH_OF_A_PROMPT.fullmatch(task := provenance["task_id"]):
            hidden["task_id"] = f"log-{self._of(task)}"
        return {name: value for name, value in (provenance | hidden).items() if name != "seed"}

    def real(self, id: str) -> str:
        """The episode's own id, if this is its pseudonym."""
        return self._episodes.get(id, id)

    def _of(self, id: str) -> str:
        return hmac.digest(self._key, id.encode(), "sha256")[:12].hex()

    @cached_property
    def _episodes(self) -> dict[str, str]:
        return {self._of(id): id for id in self._store.episode_ids()} if self._file.is_file() else {}

    @cached_property
    def _key(self) -> bytes:
        with suppress(OSError):
            if kept := self._file.read_bytes():
                return kept
        key = secrets.token_bytes()
        with suppress(OSError):  # someone else's run may be read-only, and then it takes no labels either
            self._file.write_bytes(key)
        return key
