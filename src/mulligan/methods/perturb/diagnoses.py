"""The reflection, by rule. It names only tools and arguments, and says only what the history shows."""

from mulligan.methods.perturb.perturbations import Perturbation
from mulligan.methods.perturb.turns import MOVE

_OF_CALLS = {
    "swap": "{tool} came before {skipped}.",
    "omit": "{tool} needs {skipped} first.",
    "repeat": "{tool} was called twice.",
    "argument:wrong_type": "{key} had the wrong type.",
    "argument:null": "{key} was null.",
    "argument:empty": "{key} was empty.",
    "argument:out_of_range": "{key} was out of range.",
    "argument:unknown_key": "{tool} has no {key}.",
    "argument:near_miss": "{key} had the wrong value.",
}
_OF_MOVES = {
    "swap": "My last two moves were in the wrong order.",
    "omit": "That move needs another first.",
    "repeat": "I made that move twice.",
    "argument": "That move was mistyped.",
}


def diagnosis(perturbation: Perturbation, *, refused: bool, undoing: bool) -> str:
    tool, skipped, variant = perturbation.suspect.call.name, perturbation.skipped, perturbation.variant
    if tool == MOVE:
        return _OF_MOVES[perturbation.kind]
    if perturbation.way == "out_of_range" and not refused:  # the tool has shown that it is within range
        variant = "argument:near_miss"
    text = _OF_CALLS[variant].format(tool=tool, skipped=skipped and skipped.call.name, key=perturbation.key)
    return f"{text} I will undo it." if undoing else text
