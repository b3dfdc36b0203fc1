"""Mulligan beside its peers. Each module that has `ROWS` adds them to `python -m benchmarks.speed`."""
