"""Replaces personal data with stand-ins, so that what matched before still matches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

from mulligan.core.errors import MulliganError
from mulligan.core.imports import import_object, users_code
from mulligan.core.personal import STAND_IN, Found, Kind, find_in_field, find_personal, identity
from mulligan.core.record import derive_seed
from mulligan.core.texts import Value, texts_in, with_texts

Hook = Callable[[str], Iterable[str] | None]
"""Gives the values in a text that must be hidden, besides those that the built-in patterns find."""
BUILT_IN = "builtin"
_TOKEN = re.compile(r"[0-9a-zA-Z]+|[^0-9a-zA-Z]")
_WORDLIKE = re.compile(r"[0-9a-zA-Z]{2}")


class Redactor:
    """Call it on an episode, or on any records, lists and texts, for a copy with stand-ins.

    A value found anywhere in one call is replaced everywhere in it. Stand-ins are numbered in the order of their first
    use, so they say nothing about their values, and one redactor gives a value the same one in every call.
    """

    def __init__(self, hook: Hook | None = None) -> None:
        self.name = getattr(hook, "__name__", type(hook).__name__) if hook else BUILT_IN
        self._hook = hook
        self._find = lru_cache(maxsize=4096)(lambda key, text: tuple(self._search(key, text)))
        self.forget()

    @classmethod
    def named(cls, redact: object) -> "Redactor | None":
        """From what `--redact` or `redact=` was given."""
        if not redact or redact in (True, BUILT_IN):
            return cls() if redact else None
        hook = import_object(redact) if isinstance(redact, str) and ":" in redact else redact
        if not callable(hook):
            raise MulliganError(f"{redact} is no function; give --redact alone, or with file.py:function")
        return cls(hook)

    def forget(self) -> None:
        """Start numbering anew, so that the next call's result depends on nothing but its argument."""
        self._stand_ins: dict[str, str] = {}
        self._serials: dict[str, int] = {}
        self._taken: set[str] = set()
        self._last = 0

    def __call__(self, value: Value) -> Value:
        return self.hide(value, self.find([value]))

    def find(self, parts: Iterable[object]) -> "Values":
        found = Values()
        for key, text in dict.fromkeys(chain.from_iterable(map(texts_in, parts))):
            self._taken.update(re.sub(r"\D", "", old)[-6:] for old in STAND_IN.findall(text))
            for kind, personal in self._find(key, text):
                found.add(kind, personal)
        return found

    def hide(self, value: Value, found: "Values") -> Value:
        return with_texts(value, lambda text: self._replace(text, found)) if found.kinds else value

    def _search(self, key: str, text: str) -> Found:
        shown = f"{key}: {text}" if key else text
        yield from find_in_field(key, text) if key else ()
        yield from find_personal(shown)
        if self._hook:
            with users_code(f"the redaction hook {self.name}"):
                given = self._hook(shown) or ()
                values = [given] if isinstance(given, str) else list(given)
            if isinstance(given, str) or not all(isinstance(value, str) and value in shown for value in values):
                raise MulliganError(
                    f"the redaction hook {self.name} must return a list of the values to hide, as the text spells "
                    "them; Mulligan chooses their stand-ins"
                )
            for value in dict.fromkeys(filter(None, map(str.strip, values))):
                yield from (("other", word) for word in _as_words(value, shown) if not STAND_IN.search(word))

    def _replace(self, text: str, found: "Values") -> str:
        if not (spans := list(found.spans(text))):
            return text
        ends = [0, *(end for _, end in spans)]
        kept = [text[end:start] for end, (start, _) in zip(ends, [*spans, (len(text), 0)], strict=True)]
        self._last = self._last or 100_000 + derive_seed(kept) % 400_000  # so that a model cannot learn one by heart
        stand_ins = [self._stand_in(found.kinds[text[start:end]], text[start:end]) for start, end in spans]
        return "".join(part + stand_in for part, stand_in in zip(kept, [*stand_ins, ""], strict=True))

    def _stand_in(self, kind: Kind, value: str) -> str:
        """Two spellings of a value share a serial number, as long as their stand-ins still differ."""
        if value not in self._stand_ins:
            shared = identity(kind, value)
            self._serials[shared] = self._serials.get(shared) or self._next_serial()
            stand_in = _spell(kind, value, self._serials[shared])
            self._stand_ins[value] = _spell(kind, value, self._next_serial()) if stand_in in self._taken else stand_in
            self._taken.add(self._stand_ins[value])
        return self._stand_ins[value]

    def _next_serial(self) -> int:
        self._last += 1
        while str(self._last) in self._taken:  # by an earlier redaction
            self._last += 1
        return self._last


class Values:
    """Finds any number of values in one pass over a text, as whole words, and the longest first."""

    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, kind: Kind, value: str) -> None:
        if first := _TOKEN.match(value):
            self.kinds.setdefault(value, kind)
            self._lengths[first[0]].add(len(value))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        done = 0
        for token in _TOKEN.finditer(text):
            start, word = token.start(), token[0]
            if word not in self._lengths and word[0] in "nrt" and text[start - 1 : start] == "\\":
                start, word = start + 1, word[1:]
            if start >= done and word in self._lengths:
                ends = (start + length for length in self._lengths[word] if start + length <= len(text))
                if whole := [end for end in ends if text[start:end] in self.kinds and not _in_word(text, end)]:
                    done = max(whole)
                    yield start, done


def _in_word(text: str, position: int) -> bool:
    return position > 0 and bool(_WORDLIKE.match(text, position - 1))


def _as_words(value: str, text: str) -> list[str]:
    """The value, or if it is only ever part of longer words, those."""
    words = []
    for found in re.finditer(re.escape(value), text):
        start, end = found.span()
        while _in_word(text, start):
            start -= 1
        while _in_word(text, end):
            end += 1
        words.append(text[start:end])
    return [value] if value in words else words


def _spell(kind: Kind, value: str, serial: int) -> str:
    if kind == "email":
        return f"{'user' if value.islower() else 'User'}{serial}@redacted.example"
    if kind != "phone" and not value.isdigit():
        return f"redacted_{serial}"
    # Digits stay digits, in their punctuation, since an agent often has to respell a number that it was told.
    digits = iter(f"5550{serial}".rjust(min(sum(map(str.isdigit, value)), 20), "5"))
    return re.sub(r"\d", lambda _: next(digits, ""), value) + "".join(digits)
