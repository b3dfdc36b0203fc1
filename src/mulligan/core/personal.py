"""Finds emails, phone numbers and credentials, in time that is linear in the text.

Every export is scanned, so each search starts from a literal, or runs only once a cheap test has passed.
"""

import re
from collections.abc import Iterator
from typing import Literal

Kind = Literal["email", "phone", "credential", "other"]
Found = Iterator[tuple[Kind, str]]

STAND_IN = re.compile(
    r"[Uu]ser\d{6,9}@redacted\.example|redacted_\d{6,9}|[+(]?(?:5[ ().-]{0,2}){3,14}0(?:[ ().x-]{0,2}\d){6}"
)
"""What `Redactor` writes. No real address or phone number looks like it."""

_ESCAPED_SPACE = re.compile(r"\\[nrt]")  # in quoted JSON, these end a word
_LETTERS = r"a-zA-Z0-9\xc0-\u024f"
_DOMAIN = re.compile(rf"(?:[{_LETTERS}-]{{1,63}}+\.){{1,8}}([a-zA-Z]{{2,24}})(?![a-zA-Z0-9])")
_MAILBOX_BACKWARDS = re.compile(rf"(?:[{_LETTERS}_.+-]|(?<=[a-zA-Z])'(?=[a-zA-Z]))*+")
_FILE_SUFFIXES = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "txt"})
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]{0,64}+:([^\s/@\"\\]{1,256}+)@")

_END = r"(?:x\d{1,5})?(?![0-9a-zA-Z]|[.,:/-]\d)"
_INTERNATIONAL = re.compile(
    r"\+(?<![0-9a-zA-Z)]\+)(?:1[ .-]?\(?\d{3}\)?[ .-]?\d{3}[ .-]?\d{4}"
    rf"|[1-9](?:[ .-]?(?:\(\d{{1,4}}\) ?)?\d){{7,14}}){_END}"
)
_DOMESTIC = re.compile(
    r"(?<![0-9a-zA-Z_#$+/-])(?<!\d[.,])(?:(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([ .-])\d{3}\1)\d{4}"
    rf"|0[1-9]\d{{0,3}} \d{{3,4}} \d{{3,4}}|0[1-9](?:[ .]\d\d){{4}}){_END}"
)
_SHAPES = bytes.maketrans(b"123456789 .", b"000000000--")
_LONG_NUMBER = re.compile(r"0(?:[-()]{0,2}0){6,}+")
_DOMESTIC_SHAPES = ("000-0000", "000-000-000", "00-00-00-00-00")
_OTHER_LABEL = re.compile(
    r"(?<![a-z])(?:order|invoice|tracking|ref|reference|id|sku|part|serial|account|booking|ticket)"
    r"(?:[\W_]{1,6}(?:number|no|is))*[\W_]{1,8}$"
)
_NUMBER = r"\+?(?:\((?=\d{1,4}\)))?\d(?:[ ().-]{0,2}\d){6,14}"
_DATE_OR_AMOUNT = re.compile(r"\d{4}[.-]\d\d[.-]\d\d(?: .*)?|\d\d?[.-]\d\d?[.-]\d{4}(?: .*)?|\+?\d+\.\d+")
_PHONE_WORD = r"(?<![a-z])(?:(?:tele|cell|mobile|home|work|contact)?phone|tel|cell|mobile|fax|whatsapp)"
_PHONE_CLUES = ("phone", "tel", "cell", "mobile", "fax", "whatsapp", "call me", "text me", "reach me")
_PHONE_FIELD = re.compile(rf"{_PHONE_WORD}[ _-]?(?:number|no)?s?$")
_PHONE_LABEL = re.compile(
    rf"(?:{_PHONE_WORD}s?|(?:call|text|reach) me)(?:[\s\\\"':=_.(\[-]|numbers?|no|is|at|on){{1,16}}?$"
)
_LABELLED = re.compile(rf"(?<![0-9a-z]){_NUMBER}{_END}")

_TOKENS = {
    start: re.compile(rf"{start}(?<![0-9a-zA-Z]{start}){rest}", re.ASCII)
    for start, rest in {
        "sk-": r"(?=[\w-]{0,200}\d)[\w-]{20,}+",
        "sk_": r"(?:live|test)_\w{16,}+",
        "rk_": r"(?:live|test)_\w{16,}+",
        "gh": r"[pousr]_\w{30,}+",
        "github_pat_": r"\w{30,}+",
        "glpat-": r"[\w-]{20,}+",
        "hf_": r"[0-9a-zA-Z]{30,}+",
        "xox": r"[abprs]-[\w-]{10,}+",
        "AKIA": r"[0-9A-Z]{16}\b",
        "ASIA": r"[0-9A-Z]{16}\b",
        "AIza": r"[\w-]{35,}+",
        "eyJ": r"(?<![_-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    }.items()
}
_TOKEN_CLUES = (  # a search from one letter is quick, so these four passes spare most texts a dozen
    re.compile(r"_(?:(?<=[sr]k_)|(?<=gh._)|(?<=hf_)|(?<=pat_))"),
    re.compile(r"-(?:(?<=sk-)|(?<=pat-)|(?<=xox.-))"),
    re.compile(r"A(?:[KS]IA|Iza)"),
    re.compile(r"J(?<=eyJ)"),
)
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----\s*+([0-9a-zA-Z+/=\s]{40,}+)")
_AUTHORIZATION = re.compile(r"B(?:earer|asic) (?=[\w.~+/-]{0,200}[\d=])([\w.~+/=-]{16,}+)", re.ASCII)
_INTRODUCED = {"@": _PASSWORD_IN_URL, "K": _PRIVATE_KEY, "B": _AUTHORIZATION}
_SECRET_FIELD = re.compile(
    r"(?:passw(?:or)?d|passphrase|passcode|secret|(?:api|access|secret|private)[ _-]?key"
    r"|(?:access|auth|api|refresh|session|bearer)[ _-]?token)$"
)
_ASSIGNED = re.compile(
    r"(?:\\{0,7}[\"'])? ?(?:[:=]|(?<= )is:?(?= )) ?"
    r"(?:\\{0,7}([\"'])((?:(?!\1)[^\\\n]){4,256}+)|([^\s\"'\\,;&<>(){}\[\]]{6,256}+))"
)
_PLACEHOLDER = re.compile(r"[*x.\u2022]+|[<\[{$].*|string|none|null|true|false|password|required|redacted", re.I)


def find_personal(text: str) -> Found:
    """Each value as the text spells it. A stand-in is none."""
    plain = _ESCAPED_SPACE.sub("  ", text)
    lower = plain.encode("ascii", "replace").lower().decode()  # of the same length, which str.lower does not promise
    searches: dict[Kind, Iterator[tuple[int, int]]] = {
        "credential": _credentials(plain, lower),
        "email": _emails(plain),
        "phone": _phones(lower),
    }
    for kind, spans in searches.items():
        yield from ((kind, text[start:end]) for start, end in spans if not STAND_IN.match(text, start, end))


def find_in_field(name: str, value: str) -> Found:
    """A value that only its name gives away, such as a password."""
    name = name[-40:].lower()
    if _SECRET_FIELD.search(name) and len(value) >= 4 and not (_PLACEHOLDER.fullmatch(value) or STAND_IN.match(value)):
        yield "credential", value
    elif _PHONE_FIELD.search(name) and re.fullmatch(_NUMBER, value) and not STAND_IN.match(value):
        yield "phone", value


def identity(kind: Kind, value: str) -> str:
    """What the spellings of one value share."""
    if kind == "phone":
        return re.sub(r"\D", "", value)[-10:]
    return value.lower().replace("%40", "@") if kind == "email" else value


def _places(text: str, *words: str) -> Iterator[tuple[int, int]]:
    for word in words:
        start = text.find(word)
        while start >= 0:
            yield start, start + len(word)
            start = text.find(word, start + 1)


def _emails(text: str) -> Iterator[tuple[int, int]]:
    in_urls = {found.end() for found in _PASSWORD_IN_URL.finditer(text)} if "@" in text else set()
    for at, after in _places(text, "@", "%40"):
        domain = _DOMAIN.match(text, after)
        if domain and after not in in_urls and domain[1].lower() not in _FILE_SUFFIXES:
            backwards = _MAILBOX_BACKWARDS.match(text[max(0, at - 64) : at][::-1])
            if backwards and (mailbox := backwards[0].rstrip(".+-")) and mailbox[::-1] != "git":
                yield at - len(mailbox), domain.end()


def _phones(text: str) -> Iterator[tuple[int, int]]:
    """Bare digits count only after a word such as "phone", since an order number looks the same."""
    found = [*_INTERNATIONAL.finditer(text)] if "+" in text else []
    shape = text.encode().translate(_SHAPES).decode()
    # What is not in or just before a long number need not be looked for in the whole text.
    near = "".join(shape[max(0, number.start() - 48) : number.end()] for number in _LONG_NUMBER.finditer(shape))
    for start, end in _places(shape, *(form for form in _DOMESTIC_SHAPES if form in near)):
        match = _DOMESTIC.search(text, max(0, start - 10), end + 12)
        if match and (match := _DOMESTIC.match(text, match.start())) and not _follows(_OTHER_LABEL, match):
            found.append(match)
    for _, end in _places(text, *(clue for clue in _PHONE_CLUES if clue.replace(" ", "-") in near)):
        if "0" in shape[end : end + 24] and (match := _LABELLED.search(text, end, end + 64)):
            found += [match] if _follows(_PHONE_LABEL, match) else []
    return (match.span() for match in found if not _DATE_OR_AMOUNT.fullmatch(match[0]))


def _follows(label: re.Pattern[str], number: re.Match[str]) -> bool:
    return bool(label.search(number.string, max(0, number.start() - 40), number.start()))


def _credentials(text: str, lower: str) -> Iterator[tuple[int, int]]:
    if any(clue.search(text) for clue in _TOKEN_CLUES):
        yield from (found.span() for pattern in _TOKENS.values() for found in pattern.finditer(text))
    for clue, pattern in _INTRODUCED.items():
        if clue in text:
            for found in pattern.finditer(text):
                if not _PLACEHOLDER.fullmatch(found[1]):
                    yield found.start(1), found.start(1) + len(found[1].rstrip().rstrip("."))
    for _, end in _places(lower, "pass", "secret", "key", "token"):
        end += next((len(rest) for rest in ("word", "wd", "phrase", "code") if lower.startswith(rest, end)), 0)
        assigned = _ASSIGNED.match(text, end)
        if assigned and _SECRET_FIELD.search(lower, max(0, end - 16), end):
            value, start = assigned[2] or assigned[3].rstrip(".?"), assigned.start(2 if assigned[2] else 3)
            is_prose = not assigned[2] and not re.search(r"[\d@#%^*]", value)  # as in "the password is incorrect"
            if not (is_prose or _PLACEHOLDER.fullmatch(value)):
                yield start, start + len(value)
