"""What never goes into a report, with or without redaction: credentials, and this machine's folders."""

import re
from pathlib import Path

from mulligan.core.personal import find_personal

_BLANK = "\ufdd0"  # Unicode keeps it for a program's own use
_MARGIN = 8192
"""More than a credential is long, so that one which lies across a cut is still found."""
_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|~?/)"
_FOLDERS = re.compile(rf"(?<![\w:/\\.~\]-]){_ROOT}(?:[^\s/\\:'\"]+[/\\]+)+")
_LOCAL_MODEL = re.compile(rf"(?:{_ROOT}|\.\.?[/\\]|.*checkpoints[/\\])(?:.*[/\\](?=.))?")


class Screen:
    def __init__(self, run: Path) -> None:
        folders = {Path.cwd(): ".", run.absolute(): "RUN", run.resolve(): "RUN"}
        # A folder at the top, such as /tmp or /app, says nothing about a machine.
        self._names = {str(folder): name for folder, name in folders.items() if len(folder.parts) > 2}
        self._names |= {str(home): "~" for home in [Path.home()] if len(home.parts) > 1}
        longest_first = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        self._folders = re.compile(rf"(?<![\w.-])(?:{longest_first})(?![\w-]|\.\w)")

    def __call__(self, text: str, room: int = 2000) -> str:
        """A text that is longer than `room` loses its middle, and says so."""
        if len(text) > room:
            half = room // 2
            head, tail = _blanked(text[: half + _MARGIN])[:half], _blanked(text[-half - _MARGIN :])[-half:]
            text = f"{head}\n[… {len(text) - 2 * half:,} characters are left out …]\n{tail}"
        else:
            text = _blanked(text)
        if "/" in text or "\\" in text:
            text = self._folders.sub(lambda folder: self._names[folder[0]], text)
        return re.sub(f"{_BLANK}+", "[hidden]", text) if _BLANK in text else text

    def error(self, text: str) -> str:
        """An error is no part of the episode, so any path in it can lose its folders."""
        return _FOLDERS.sub("", self(text))


def model_name(model: str) -> str:
    """A local model goes by the name of its own folder."""
    return model[folders.end() :] if (folders := _LOCAL_MODEL.match(model)) else model


def _blanked(text: str) -> str:
    """It keeps its length."""
    secrets = {value for kind, value in find_personal(text) if kind == "credential"} if text else set()
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _BLANK * len(secret))
    return text
