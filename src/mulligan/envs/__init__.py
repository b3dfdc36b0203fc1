"""Environments: tools, faults, users, and the built-in warehouse."""
