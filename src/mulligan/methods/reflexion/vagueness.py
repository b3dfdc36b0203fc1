"""Tells a reflection that names a mistake and a fix from one that says "try harder". It reads words, not meaning."""

import re

from mulligan.methods.reflexion.words import FUNCTION_WORDS, keywords, words

_PLATITUDES = keywords(
    """accurate accurately again agent ai always answer apologize approach assistant attempt attention avoid bad best
    better careful carefully cause check clear closely complete consider correct correctly detail different diligent
    double effort enough ensure error exact fail failure fix focus fully future get give go good got happen harder
    help improve incorrect instruction issue know lack learn made make method mistake much need next one pay
    perform performance plan precise problem proper properly provide question read reason reflection repeat request
    requirement response result review right rush sentence solution solve something sorry specific step strategy
    succeed success sure take task thing think thorough thoroughly time trial tried try understand understanding use
    used verify way well went work wrong"""
)
_FIX = re.compile(
    r"\b(?:next|should\w*|must|will|needs?|ought|instead|rather|fix|always|never|avoid|ensure|make sure|ha(?:ve|s) to"
    r"|from now on|in (?:the )?future)\b|['\u2019]ll\b"
    r"|(?:^|[.;:,!] |\b(?:so|then|and) )(?:add|ask|call|change|check|convert|copy|count|do|don't|give|handle|include"
    r"|keep|look|multiply|pass|read|remember|remove|replace|reply|retry|return|round|run|set|sort|try|use|write)\b",
    re.IGNORECASE,
)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_DETAILS_THAT_STAND_ALONE = 5


def why_vague(reflection: str, evidence: str) -> str | None:
    """`evidence` is the task, the trial and its feedback."""
    details = keywords(reflection) - _PLATITUDES
    if len(details) < (1 if details & keywords(evidence) else _DETAILS_THAT_STAND_ALONE):
        return "it names nothing that happened in this trial"
    prose = _CODE_BLOCK.sub(" ", reflection)  # a small model often writes its answer again, and no reflection
    if _is_english(prose) and not _FIX.search(prose):
        return "it does not say what to do instead"
    return None


def _is_english(text: str) -> bool:
    """The phrases that announce a fix are known in English only."""
    found = words(text)
    return sum(word in FUNCTION_WORDS for word in found) > len(found) / 5 or (text.isascii() and len(found) < 8)
