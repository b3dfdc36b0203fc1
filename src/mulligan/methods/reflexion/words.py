"""Text that a model wrote: made safe to keep, cut to size, and reduced to the words that carry its meaning."""

import re

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")  # CJK text has no spaces
_FUNCTION_WORDS = """a about after all also am an and any are as at be because been before being but by can could d did
didn do does don for from had has have how i if in instead into is it its just ll m may me more must my no not of on
only or s should so some t than that the their them then there these they this to too up ve very was we were what when
which while why will with would you your"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def keywords(text: str) -> set[str]:
    """Roughly stemmed, so that "sorted" meets "sorts"."""
    content = (word for word in words(text) if word not in FUNCTION_WORDS)
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|ly|e|(?<!s)s)$", "", word) for word in content}


def one_line(text: str) -> str:
    """Without the characters that act on a terminal, reorder a page or cannot be stored."""
    return " ".join("".join(char for char in text if char.isprintable() or char.isspace()).split())


def shorten(text: str, limit: int) -> str:
    """Keep both ends, since a trial's end matters as much as its start."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
