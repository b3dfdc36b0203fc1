"""Sierra's tau2-bench. Only its domains and evaluators are imported: its agents and users would bring in litellm."""

import os
from importlib import import_module
from unittest.mock import patch

from loguru import logger

from mulligan.core.errors import MulliganError

logger.disable("tau2")
with patch.dict(os.environ, PYTHON_DOTENV_DISABLED="1"):  # it would load the keys in any `.env` above it
    import_module("tau2.utils")


def environment_for(variant: str) -> type:
    from mulligan.envs.benchmarks.tau2.environment import VARIANTS

    if variant not in VARIANTS:
        names = ", ".join(f"tau2:{name}" for name in VARIANTS)
        raise MulliganError(f"tau2 has no domain {variant!r}; use one of {names}")
    return VARIANTS[variant]
