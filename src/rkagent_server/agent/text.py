"""Text from a model or a tool, made safe to show and short enough to keep."""

import re
import unicodedata

_HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp", "Zs"}
_PROSE = " \n\t\u00a0\u3000\u200c\u200d"  # the joiners build emoji and some scripts
# Letters and marks by category, which still draw nothing: fillers and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def _code_point(char: str) -> str:
    return f"<U+{ord(char):04X}>"


def _escape(text: str, keep: str) -> str:
    return "".join(
        _code_point(char)
        if char not in keep and unicodedata.category(char) in _HIDDEN_CATEGORIES
        else char
        for char in text
    )


def prose(text: str) -> str:
    """Keep the lines, but nothing that moves a cursor or reverses the reading order."""
    return _escape(text.replace("\r\n", "\n"), _PROSE)


def exact(text: str) -> str:
    """One line in which every character can be seen, for a person to approve."""
    return _BLANK.sub(lambda blank: _code_point(blank[0]), _escape(text, " "))


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"
