"""What `accelerate launch` and `torchrun` tell a process. Free of torch, so that any command can ask."""

import os

from mulligan.core.errors import MulliganError


def launched_with_others() -> bool:
    """A cluster can set WORLD_SIZE for a whole shell, but only a launcher adds LOCAL_RANK."""
    return "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_follower() -> bool:
    """Whether this is one of several ranks, and not the main one."""
    return launched_with_others() and os.environ.get("RANK", "0") != "0"


def require_one_process(work: str) -> None:
    if launched_with_others():
        raise MulliganError(f"{work} runs in one process; start it without accelerate launch or torchrun")
