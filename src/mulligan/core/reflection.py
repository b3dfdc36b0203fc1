"""A structured reflection: `<reflect>` diagnosis `</reflect>`, then calls or `<final>` answer `</final>`."""

import re

_STRUCTURED = re.compile(r"\s*<reflect>.*?</reflect>\s*(?:<final>(.*)</final>\s*|(.*))", re.DOTALL)


def spoken(content: str) -> str:
    """What a user, a game or a verifier hears of a turn. A reflection is the agent's own business."""
    match = _STRUCTURED.fullmatch(content)
    return (match[1] or match[2] or "").strip() if match else content
