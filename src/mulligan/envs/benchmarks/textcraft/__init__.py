"""TextCraft: crafting Minecraft items by text commands."""

from mulligan.core.errors import MulliganError
from mulligan.envs.benchmarks.textcraft.environment import TextCraft


def environment_for(variant: str) -> type[TextCraft]:
    """`textcraft` or `textcraft:all`."""
    if variant not in ("", "all"):
        raise MulliganError(f"textcraft has no variant {variant!r}; use textcraft or textcraft:all")
    return type(TextCraft.__name__, (TextCraft,), {"all_held_out": variant == "all", "__module__": __name__})
