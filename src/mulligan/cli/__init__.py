"""The `mulligan` command."""

from mulligan.cli.app import main

__all__ = ["main"]
