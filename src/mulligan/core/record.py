"""Immutable, JSON-serialisable values, and the content hashes that identify them."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


def digest(*parts: object) -> str:
    """A hash of JSON-like values that is the same in every process.

    Fields at their default are left out, so a record keeps its hash when a later version adds a field.
    """
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def derive_seed(*parts: object) -> int:
    """A seed that fits the signed 32-bit field of any server."""
    return int(digest(*parts), 16) % 2**31


def storable(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def as_text(value: object) -> str:
    """A string as it is, and anything else as JSON."""
    return storable(value if isinstance(value, str) else json.dumps(to_jsonable_python(value), ensure_ascii=False))


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    return to_jsonable_python(value)
