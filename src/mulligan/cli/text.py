"""Keeps text from a run, a model or a server from acting on the terminal."""


def printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
