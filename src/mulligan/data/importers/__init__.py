"""Reads the logs of other agents and benchmarks as episodes."""

from mulligan.data.importers.episodes import JOINED, Found, Skip, read_episodes

__all__ = ["JOINED", "Found", "Skip", "read_episodes"]
