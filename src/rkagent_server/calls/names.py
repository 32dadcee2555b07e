"""Match a misspelt name to an offered one, but never to a different word."""

import re
from collections.abc import Collection

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_NAMESPACE = re.compile(r"^(?:functions?|tools?|default_api)[.:]")
_VOWELS = set("aeiou")
_LONG_WORD = 6


def same_but_for_case(written: str, offered: Collection[str]) -> str | None:
    """The one name that differs only in case and separators."""
    letters = "".join(_words(written))
    return _only([name for name in offered if letters and "".join(_words(name)) == letters])


def closest_name(written: str, offered: Collection[str]) -> str | None:
    if written in offered:
        return written
    written = _NAMESPACE.sub("", written.strip())
    words = _words(written)
    return same_but_for_case(written, offered) or _only(
        [name for name in offered if _has_one_typo(words, _words(name))]
    )


def _only(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _has_one_typo(written: list[str], offered: list[str]) -> bool:
    if len(written) != len(offered):
        return False
    differing = [pair for pair in zip(written, offered, strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_slip(*differing[0])


def _is_slip(written: str, word: str) -> bool:
    """Whether a word is only misspelt. Edit distance will not do: get and set are one apart."""
    if not (written + word).isalpha() or not word.isascii() or len(word) < 3:
        return False
    slips = {word[:i] + word[i] + word[i:] for i in range(len(word))}
    for i in range(1, len(word)):
        if word[i] == word[i - 1] and len(word) > 3:
            slips.add(word[:i] + word[i + 1 :])
        if i > 1 and len(word) > 3:
            slips.add(word[: i - 1] + word[i] + word[i - 1] + word[i + 1 :])
        if i > 1 and len(word) >= _LONG_WORD:
            if i < len(word) - 1 or word[i] not in "srd":
                slips.add(word[:i] + word[i + 1 :])
            if word[i] in _VOWELS:
                slips.update(word[:i] + vowel + word[i + 1 :] for vowel in _VOWELS)
    return written in slips
