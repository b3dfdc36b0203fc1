"""An environment's hidden state as text, to digest and to check for leaks."""

import json
from collections import deque
from collections.abc import Set
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from uuid import UUID

from mulligan.core.record import storable


def state_as_json(state: object) -> str:
    """As far as it has such a form."""
    try:
        return storable(json.dumps(state, default=_as_plain_data, skipkeys=True, ensure_ascii=False))
    except (ValueError, RecursionError):  # circular
        return ""


def _as_plain_data(value: object) -> object:
    """Looks without touching: an iterator in the state must not be drained."""
    if isinstance(value, Set):
        return sorted(map(repr, value))
    if isinstance(value, deque):
        return list(value)
    if isinstance(value, date | Decimal | Enum | UUID | PurePath | bytes):
        return str(value)
    return getattr(value, "__dict__", type(value).__name__) if not callable(value) else type(value).__name__
