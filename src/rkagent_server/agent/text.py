"""Text from a model or a tool, made safe to show and short enough to keep."""

import re
import unicodedata
from collections.abc import Iterable

_HIDDEN_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp", "Zs"}
_PROSE = " \n\t\u00a0\u3000\u200c\u200d"  # the joiners build emoji and some scripts
# Letters, marks and symbols by category, which still draw nothing. With the categories above and
# the unassigned code points, they cover Unicode's Default_Ignorable_Code_Point.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\ufe00-\ufe0f\ufffc"
    "\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)
_DISTINCT_SIGNS = "\u201c\u201d«»—…·\u00d7÷±¡¿"  # narrow, and still like nothing in ASCII
# Greek, Cyrillic, Armenian and phonetic letters that are drawn as ASCII letters are.
_LIKE_ASCII = re.compile(
    "[\u01c0-\u01c3\u0251\u0261\u0391\u0392\u0395-\u0397\u0399\u039a\u039c\u039d\u039f\u03a1"
    "\u03a4\u03a5\u03a7\u03bd\u03bf\u03f3\u0405\u0406\u0408\u0410\u0412\u0415\u041a\u041c-\u041e"
    "\u0420-\u0423\u0425\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0455\u0456\u0458\u04bb\u04c0"
    "\u04cf\u0501\u051a-\u051d\u0578\u057d\u0585]"
)
_WORD = re.compile(r"[^\W\d_]+")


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
    """One line for a person to approve, from which the text can be read back.

    A character that cannot be seen, or could be taken for another, is shown by its code. So is the
    `<` of text that looks like such a code.
    """
    disguised = {word.start() + at for word in _WORD.finditer(text) for at in _disguised(word[0])}
    visible = range(len(text) - len(text.lstrip(" ")), len(text.rstrip(" ")))
    shown: list[str] = []
    for index, char in enumerate(text):
        plain = (
            index in visible
            and index not in disguised
            and not text.startswith("<U+", index)
            and _is_unmistakable(char, after=shown[-1][-1] if shown else " ")
        )
        shown.append(char if plain else _code_point(char))
    return "".join(shown)


def _is_unmistakable(char: str, after: str) -> bool:
    if char.isascii():
        return char.isprintable()
    category = unicodedata.category(char)
    if category[0] in "CZ" or _BLANK.match(char):
        return False
    if not unicodedata.is_normalized("NFC", after + char):  # another spelling of the same sign
        return False
    if category[0] == "M":  # at home only on a letter of its own script
        return char != after and _script(char) == _script(after)
    if not unicodedata.is_normalized("NFKC", char):  # a variant, of which only width shows
        return unicodedata.east_asian_width(char) == "F" or char in "…℃℉²³"
    is_sign = category[0] == "P" or category in ("Sm", "Sk", "Lm")
    return not is_sign or _is_wide(char) or char in _DISTINCT_SIGNS


def _disguised(word: str) -> list[int]:
    """Where a word that passes for a Latin one has letters that are not."""
    letters = {at: char for at, char in enumerate(word) if not _is_wide(char)}
    passes_for_latin = any(char.isascii() for char in letters.values()) or all(
        map(_LIKE_ASCII.match, letters.values())
    )
    return [
        at
        for at, char in letters.items()
        if passes_for_latin and (_script(char) != "LATIN" or _LIKE_ASCII.match(char))
    ]


def _script(char: str) -> str:
    return unicodedata.name(char, "").partition(" ")[0]


def _is_wide(char: str) -> bool:
    return unicodedata.east_asian_width(char) in ("W", "F")


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


def hide(secrets: Iterable[str], text: str) -> str:
    """For text from a server, which may repeat the key that it was sent."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[key]")
    return text
