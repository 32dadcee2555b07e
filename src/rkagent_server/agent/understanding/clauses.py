"""A sentence's clauses, and the mood of each: an order, a question, a prohibition or talk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rkagent_server.agent.understanding.words import Word

NAMED = ("volume", "brightness", "wifi", "bluetooth", "battery")
DIRECTIONS = ("up", "down", "high", "low", "more", "less")
ACTS = (*DIRECTIONS, "on", "off", "mute", "unmute", "toggle", "level", "times", "number")
_OBJECTS = (*NAMED, "screen", "sound", "light", "media", "it")


@dataclass
class Clause:
    sentence: str
    words: list[Word] = field(default_factory=list)
    marked: bool = False  # it ends in a question mark
    inherited: frozenset[str] = frozenset()  # "don't mute it or turn it off" forbids both

    @property
    def text(self) -> str:
        return self.sentence[self.words[0].start : self.words[-1].end]

    def has(self, *tags: str) -> bool:
        return any(word.has(*tags) for word in self.words) or not self.inherited.isdisjoint(tags)

    def places(self, *tags: str) -> list[int]:
        return [place for place, word in enumerate(self.words) if word.has(*tags)]

    def value(self, tag: str) -> float | None:
        return next((word.tags[tag] for word in self.words if word.has(tag)), None)

    def at(self, place: int, *tags: str) -> bool:
        return 0 <= place < len(self.words) and self.words[place].has(*tags)

    def has_firmly(self, *tags: str) -> bool:
        """Whether a word has one of the tags, and is not weak evidence for it."""
        return any(word.has(*tags) and not word.has("weak") for word in self.words)

    @property
    def is_continued(self) -> bool:
        """Whether it is not the first thing in its sentence, as in "and tomorrow?"."""
        return self.words[0].start > 0

    @property
    def strangers(self) -> list[int]:
        return [place for place, word in enumerate(self.words) if word.is_stranger]

    @property
    def is_question(self) -> bool:
        if self.has("question", "why") or (self.words[-1].has("asks_last") and len(self.words) > 2):
            return True
        if "asked" in self.inherited and not self.has("verb", "errand", "polite"):
            return True  # the end of "is Wi-Fi on or off?"
        first = next((word for word in self.words if not word.has("greeting")), self.words[0])
        if first.has("asks_first"):
            return True
        # "Wi-Fi off?" asks, where "turn it off?" and "louder?" do not.
        bare = self.marked and not self.has("verb", "errand", "up", "down", "mute", "more")
        return (bare or self.has("asks")) and not self.has("polite")

    @property
    def is_told(self) -> bool:
        """Whether it reports what was done. "Am I muted?" does not."""
        return self.has("told") and not self.is_question

    @property
    def forbids(self) -> bool:
        """Whether it opens with a prohibition. "Note that I do not like fish" does not."""
        if self.is_question or not self.has("verb", "errand", "polite", *ACTS, *_OBJECTS):
            return False
        for place, word in enumerate(self.words):
            if word.has("not") and not word.has("enough"):
                opens = not any(before.is_stranger for before in self.words[:place])
                return opens or self.at(place + 1, "verb", "errand", "polite")
            if word.has("verb", "errand", "question", "is"):
                break
        return "not" in self.inherited

    @property
    def is_idle(self) -> bool:
        """Whether it names a deed without asking for it."""
        return self.forbids or self.has("suppose")


def clauses_of(sentence: str, words: Sequence[Word]) -> list[Clause]:
    return _with_fragments_joined([each for each in _split(sentence, words) if each.words])


def _split(sentence: str, words: Sequence[Word]) -> Iterator[Clause]:
    clause = Clause(sentence)
    for word in words:
        if word.has("stop", "and", "but"):
            clause.marked = word.has("mark")
            yield clause
            carried = {"suppose", "told"} if word.has("and") else set()
            carried |= {"not"} if word.has("or") else set()
            carried = set(filter(clause.has, carried))
            if word.has("and") and clause.words and clause.is_question:
                carried.add("asked")
            clause = Clause(sentence, inherited=frozenset(carried))
            continue
        if word.has("reason") or _starts_anew(clause, word):
            yield clause
            clause = Clause(sentence)
        clause.words.append(word)
    yield clause


def _starts_anew(clause: Clause, word: Word) -> bool:
    """Speech comes with no commas, so a second verb or subject ends a clause that is complete."""
    if not clause.has(*ACTS) or clause.has("talk", "suppose", "told", "reason", "errand", "if"):
        return False
    if clause.words[-1].has("to", "not", "polite") or word.has("settings", "asks_last"):
        return False
    if clause.is_question and not word.has("polite"):
        return False
    is_a_place = clause.at(0, "of") and clause.places(*ACTS) == [0]  # "on the player set it to 5"
    lifts_mute = clause.words[-1].has("mute") and word.has("off")  # 静音关掉
    is_a_result = clause.has("too") and clause.words[-1].is_stranger and word.has("not")  # 睡不着
    if is_a_place or lifts_mute or is_a_result:
        return False
    if clause.words[-1].has("softens") and _turns_to_another(clause, word):
        return True
    if word.has(*NAMED) and clause.has(*NAMED) and not clause.has(*word.tags):
        return not clause.words[-1].has(*NAMED, "of", "filler", "mine") or clause.at(
            len(clause.words) - 1, "on"
        )
    if clause.has(*_OBJECTS):
        return word.has("verb", "opener", "polite", "not")
    return bool(clause.strangers) and clause.has("verb") and word.has("verb", "polite")


def _turns_to_another(clause: Clause, word: Word) -> bool:
    """After 声音大点, the screen or a complaint is a new matter."""
    heard, seen = ("volume", "sound"), ("brightness", "screen", "light")
    if clause.has(*heard):
        return word.has(*seen, "too")
    return clause.has(*seen) and word.has(*heard, "too")


def _with_fragments_joined(clauses: list[Clause]) -> list[Clause]:
    """ "In the kitchen, turn it up" is one clause: the place belongs to the order."""
    joined: list[Clause] = []
    for clause in clauses:
        if joined and (_is_fragment(clause) or _is_fragment(joined[-1])):
            joined[-1].words += clause.words
            joined[-1].marked = clause.marked
        else:
            joined.append(clause)
    return joined


def _is_fragment(clause: Clause) -> bool:
    opens = clause.at(0, "of", "to", "by", "day", "hence") or clause.has("later")
    return opens and not clause.has("verb", "is", "errand", "question", *_OBJECTS)
