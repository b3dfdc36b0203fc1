"""A structured reflection: `<reflect>` diagnosis `</reflect>`, then calls or `<final>` answer `</final>`."""


def tagged(tag: str, text: str) -> str:
    return f"<{tag}>{text}</{tag}>"


def split_reflection(content: str) -> tuple[str | None, str]:
    """The reflection that a turn starts with, if it has one, and the rest."""
    text = content.lstrip()
    reflection, closed, rest = text.removeprefix("<reflect>").partition("</reflect>")
    return (reflection.strip(), rest.strip()) if closed and text.startswith("<reflect>") else (None, content)


def final_of(text: str) -> str | None:
    """The answer, if the text is one `<final>` part."""
    text = text.strip()
    is_final = text.startswith("<final>") and text.endswith("</final>")
    return text.removeprefix("<final>").removesuffix("</final>").strip() if is_final else None


def spoken(content: str) -> str:
    """What a user, a game or a verifier hears of a turn. A reflection is the agent's own business."""
    _, rest = split_reflection(content)
    final = final_of(rest)
    return rest if final is None else final
