"""A run's ids hash raw content, and would confirm a guess at a redacted value. These stand in for them."""

import hmac
import re
import secrets
from bisect import bisect_left
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from mulligan.core.errors import MulliganError
from mulligan.data.exports.format import Json
from mulligan.store import Store

_KEY_FILE = "redaction.key"
_HASHED_NAME = re.compile(r"log-[0-9a-f]{8}|skill-[0-9a-f]{6}")
"""What a task or a skill is called if it came without a name."""
_SHORTEST = 4


class Pseudonyms:
    """They are keyed by a secret that stays in the run, so every export and report of it gives the same ones."""

    def __init__(self, store: Store) -> None:
        self._store, self._file = store, store.folder / _KEY_FILE

    def applied(self, provenance: Json) -> Json:
        hidden = {name: self.of(id) for name in ("id", "parent", "rejected", "state") if (id := provenance.get(name))}
        hidden |= {key: self.for_name(name) for key in ("task_id", "skill") if (name := provenance.get(key))}
        return {name: value for name, value in (provenance | hidden).items() if name != "seed"}

    def real(self, id: str) -> str:
        """The episode's own id, if this is its pseudonym or the start of it."""
        place = bisect_left(self._episodes, (id,))
        found = {own for name, own in self._episodes[place : place + 2] if name.startswith(id)}
        if len(id) < _SHORTEST or not found:
            return id
        if len(found) > 1:
            raise MulliganError(f"id {id!r} does not name just one episode of {self._store.folder}; give more of it")
        return found.pop()

    def with_real(self, names: Collection[str], known: Iterable[str]) -> set[str]:
        """These names, and the `known` ones for which they are pseudonyms."""
        return {*names, *(name for name in known if self._file.is_file() and self.for_name(name) in names)}

    def for_name(self, name: str) -> str:
        """A name that a user chose stays."""
        return f"{name.partition('-')[0]}-{self.of(name)}" if _HASHED_NAME.fullmatch(name) else name

    def of(self, id: str) -> str:
        return hmac.digest(self._key, id.encode(), "sha256")[:12].hex()

    @cached_property
    def _episodes(self) -> list[tuple[str, str]]:
        """Each pseudonym and each id, in order, with the id that it means."""
        ids = self._store.episode_ids() if self._file.is_file() else ()
        return sorted((name, id) for id in ids for name in (id, self.of(id)))

    @cached_property
    def _key(self) -> bytes:
        with suppress(OSError):
            if kept := self._file.read_bytes():
                return kept
        key = secrets.token_bytes()
        with suppress(OSError):  # someone else's run may be read-only, and then it takes no labels either
            self._file.write_bytes(key)
        return key
