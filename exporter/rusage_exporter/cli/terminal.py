"""Text on its way to a terminal."""


def printable(text: str) -> str:
    """Job owners and remote daemons choose some of the text, and must not steer the screen."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
