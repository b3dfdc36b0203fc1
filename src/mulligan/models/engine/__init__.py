"""The embedded sampling engine: token ids in, token ids out."""

from mulligan.models.engine.engine import Engine
from mulligan.models.engine.loading import default_device, fast_dtype, load_model

__all__ = ["Engine", "default_device", "fast_dtype", "load_model"]
