"""Mulligan turns an agent's failures into verified training data, trains on it, and measures recovery."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, which keeps `mulligan --help` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
