"""Showing a user's text in a terminal."""


def printable(text: str) -> str:
    """One line, with each character that could steer a terminal or reorder the line spelt as its escape."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
