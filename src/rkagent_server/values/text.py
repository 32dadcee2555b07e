"""Text from a model, a tool, a server or a file name, made safe to send or to show."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON, argv and file names can carry but UTF-8 cannot."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape whatever could steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
