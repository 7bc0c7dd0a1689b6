"""Making text from a box or a device fit to show."""


def printable(text: str, replacement: str = "") -> str:
    """Returns `text` with each unprintable character, line breaks included, replaced."""
    return "".join(character if character.isprintable() else replacement for character in text)


def ellipsize(text: str, limit: int) -> str:
    """Returns the first `limit` characters of `text`, and an ellipsis if it has more."""
    return text if len(text) <= limit else f"{text[:limit]}…"


def clip(text: str, limit: int) -> str:
    """Shortens a web page's text, which can be of any length, and replaces its lone surrogates."""
    return ellipsize(text, limit).encode(errors="replace").decode()
