"""A sentence as tagged words: the phrases that its language lists, numbers, and strangers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rkagent_server.agent.understanding.language import ATOM, Language, Tags, languages

_LONGEST_PHRASE = 7  # atoms
_OF_OTHER_THINGS = {"live", "month_mark", "ground", "quotes"}
_NOUNS = ("volume", "brightness", "wifi", "bluetooth", "screen", "media")


@dataclass(frozen=True)
class Word:
    tags: Tags
    start: int
    end: int

    def has(self, *tags: str) -> bool:
        return any(tag in self.tags for tag in tags)

    @property
    def is_stranger(self) -> bool:
        """Whether it speaks of something that no device tool has or does."""
        return "errand" in self.tags or self.tags.keys() <= _OF_OTHER_THINGS


def language_of(text: str, usual: Language) -> Language:
    """The language with its own letters in the text, or else the one that knows most of it."""
    for language in languages().values():
        if language.letters.search(text):
            return language

    def known(language: Language) -> tuple[int, bool]:
        keys = (language.key(atom[0]) for atom in ATOM.finditer(text))
        return sum((key,) in language.own_phrases for key in keys), language is usual

    # One with letters of its own is left out, unless a bare number continues a talk in it.
    has_letters = any(map(str.isalpha, text))
    spelled = [each for each in languages().values() if not each.has_own_letters]
    return max(spelled, key=known) if has_letters else usual


def words_of(text: str, language: Language) -> list[Word]:
    """Cut the text so that the fewest atoms are unknown, and then into the fewest words."""
    atoms = list(ATOM.finditer(text))
    keys = [_known_spelling(atom[0], language) for atom in atoms]
    # For each place, the cost of the best cut of what follows, and that cut's first word.
    best: dict[int, tuple[tuple[int, int], int, Tags]] = {len(atoms): ((0, 0), 0, {})}
    for start in reversed(range(len(atoms))):
        options = []
        for end in range(min(len(atoms), start + _LONGEST_PHRASE), start, -1):
            tags = language.lexicon.get(tuple(keys[start:end]))
            if end == start + 1:
                tags = tags or _tags_by_form(atoms[start])
            if tags is not None:
                unknown, count = best[end][0]
                options.append(((unknown + (not tags), count + 1), end, tags))
        best[start] = min(options, key=lambda option: option[0])
    words, start = [], 0
    while start < len(atoms):
        _, end, tags = best[start]
        words.append(Word(tags, atoms[start].start(), atoms[end - 1].end()))
        start = end
    whole = _with_whole_numbers(words, language)
    return [_in_context(whole, place, text) for place in range(len(whole))]


def _in_context(words: Sequence[Word], place: int, text: str) -> Word:
    """Two readings that only a word's neighbours can settle."""
    word = words[place]
    if place + 1 == len(words):
        return word
    after = words[place + 1]
    is_one = word.tags.get("number") == 1 and not word.has("digits")
    if is_one and place and words[place - 1].has("verb") and after.has("verb"):
        return replace(word, tags={"filler": 0})  # 调一调 holds no amount
    is_contracted = word.has(*_NOUNS) and text[: word.end].lower().endswith(("'s", "’s"))
    if is_contracted and after.tags and not after.has(*_NOUNS, "settings", "detail"):
        return replace(word, tags={**word.tags, "is": 0})  # "the sound's low"
    return word


def _tags_by_form(atom: re.Match[str]) -> Tags:
    match atom.lastgroup:
        case "number":
            return {"number": float(atom[0]), "digits": 0}
        case "clock":
            hour, minute = atom[0].split(":")
            return {"clock": int(hour) * 60 + int(minute)}
        case "date":
            return {"date": int(atom[0].replace("-", ""))}
        case "stop":
            return {"stop": 0, "mark": 0} if atom[0] == "?" else {"stop": 0}
        case "sign":
            return {"sign": 0, "down": 0}
        case "path":
            return {"machine": 0}
        case kind:
            return {kind: 0} if kind else {}


def _known_spelling(atom: str, language: Language) -> str:
    key = language.key(atom)
    if key in language.atoms or not key.isalpha():
        return key
    if (held_down := re.sub(r"(.)\1+$", r"\1", key)) in language.atoms:  # "upp"
        return held_down
    if len(key) < 4:
        return key
    if (owner := re.sub("['’]s$", "", atom.casefold())) in language.atoms:
        return owner
    swaps = (key[:at] + key[at + 1] + key[at] + key[at + 2 :] for at in range(1, len(key) - 1))
    swapped = (word for word in swaps if (word,) in language.lexicon)
    slipped = (word for word in language.misspelt if _one_slip_apart(key, word))
    return next(swapped, None) or next(slipped, key)


def _one_slip_apart(typed: str, word: str) -> bool:
    """One letter added, dropped or changed, though not the first: "burn" is no slip for "turn"."""
    if typed[0] != word[0] or abs(len(typed) - len(word)) > 1:
        return False
    same = next((at for at, (a, b) in enumerate(zip(typed, word, strict=False)) if a != b), None)
    if same is None:
        return True
    return word[same + 1 :] in (typed[same + 1 :], typed[same:]) or typed[same + 1 :] == word[same:]


def _with_whole_numbers(words: Sequence[Word], language: Language) -> list[Word]:
    """Add up spelled numbers: "two hundred and five", 一百零五, and the clipped 一百二."""
    joined: list[Word] = []
    for word in words:
        bridged = len(joined) > 1 and joined[-1].has("plus")
        head = joined[-2 if bridged else -1] if joined else None
        total = _sum(head, word, language) if head else None
        if head is None or total is None:
            joined.append(word)
        else:
            del joined[-2 if bridged else -1 :]
            joined.append(replace(head, tags=total, end=word.end))
    return joined


def _sum(head: Word, tail: Word, language: Language) -> Tags | None:
    if not all(word.has("number") and not word.has("digits") for word in (head, tail)):
        return None
    large, small = head.tags["number"], tail.tags["number"]
    place = max((unit for unit in (10, 100, 1000) if large % unit == 0), default=0)
    if large < 100 or small >= place:
        return None
    if small == 0:
        return {"number": large, "gap": 0}
    clipped = language.clipped_numbers and small < 10 and not head.has("gap")
    return {"number": large + (small * place / 10 if clipped else small)}
