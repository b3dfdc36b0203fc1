"""A run: a folder with one SQLite file."""

from mulligan.store.store import Candidate, Store

__all__ = ["Candidate", "Store"]
