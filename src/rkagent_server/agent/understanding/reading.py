"""Read a sentence: is each clause for the device, for the machine, talk, or not ours?"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rkagent_server.agent.understanding.asides import with_asides_apart
from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause, clauses_of
from rkagent_server.agent.understanding.kinds import Kind, kind_of
from rkagent_server.agent.understanding.language import FALLBACK, Language, languages
from rkagent_server.agent.understanding.levels import SCALES, direction, is_complaint
from rkagent_server.agent.understanding.ownership import subject_of
from rkagent_server.agent.understanding.wishes import FOREIGN, PLAYING, Wish, leaning_on, wish_in
from rkagent_server.agent.understanding.words import language_of, words_of

LONGEST_READ = 2000  # characters


@dataclass(frozen=True)
class Meaning:
    clause: Clause
    kind: Kind
    wish: Wish | None = None


@dataclass(frozen=True)
class Reading:
    language: Language
    meanings: Sequence[Meaning]

    @property
    def wishes(self) -> list[Wish]:
        return [meaning.wish for meaning in self.meanings if meaning.wish]


def read(sentence: str, last: Wish | None = None, usual: Language | None = None) -> Reading:
    """`last` is the wish that a follow-up leans on, and `usual` the language spoken so far."""
    text = unicodedata.normalize("NFKC", sentence)[:LONGEST_READ]
    language = language_of(text, usual or languages()[FALLBACK])
    spoken = clauses_of(text, words_of(text, language))
    clauses = list(with_asides_apart(spoken, language.topic_first))
    # A condition governs its whole sentence, and nothing here can wait for one. Nor can a
    # sentence be obeyed whose end was not read.
    blocked = len(sentence) > LONGEST_READ or any(
        clause.has("if", "suppose") and not clause.has("reason") for clause in spoken
    )
    meanings: list[Meaning] = []
    for place, clause in enumerate(clauses):
        if clause.has("cancel") and not clause.has("verb", "undo"):
            meanings = [Meaning(each.clause, "forbidden") for each in meanings]
        wish = _wish(clauses[place:], meanings, last, language)
        following = clauses[place + 1 : place + 2]
        if following and following[0].has("talk") and _is_a_bare_noun(clause):
            meanings.append(Meaning(clause, "talk"))  # 内存和硬盘有什么区别
        elif wish and wish.act != "read" and blocked:
            supposes = any(each.has("suppose") for each in clauses)
            meanings.append(Meaning(clause, "talk" if supposes else "deed"))
        else:
            meanings.append(Meaning(clause, "device" if wish else kind_of(clause, language), wish))
        last = _topic(meanings[-1]) or last
    return Reading(language, _without_echoes(_without_grounds(_without_motives(meanings))))


def _wish(
    clauses: Sequence[Clause], before: Sequence[Meaning], last: Wish | None, language: Language
) -> Wish | None:
    clause, *after = clauses
    if clause.has("reason"):
        return None
    subject = subject_of(clause)
    if subject and any(_is_foreign(each) and _owns(each.clause, clause) for each in before):
        return None
    leans_back = clause.is_continued or clause.has("again", "asks_too")
    if last and leans_back and (wish := leaning_on(last, clause)):
        return wish
    if after and (following := wish_in(after[0], None, language.topic_first)):
        shares_its_verb = not after[0].has("verb")  # "turn Wi-Fi and Bluetooth off"
        if wish := leaning_on(following, clause, shares_its_verb=shares_its_verb):
            return wish
    if before and before[-1].kind == "forbidden" and not clause.has("verb", *ACTS):
        return None
    wish = wish_in(clause, last, language.topic_first)
    # In "turn it up, I'm freezing", the rest of the sentence may tell what "it" is.
    guessed = wish and wish.subject == "volume" and not subject and not last
    if guessed and any(each.strangers and not subject_of(each) for each in after):
        return Wish("", "unclear")
    return wish


def _is_foreign(meaning: Meaning) -> bool:
    """Whether it orders or describes something that may not be ours."""
    if meaning.wish:
        return not meaning.wish.is_sure
    clause = meaning.clause
    describes = clause.has("is") and clause.has("light", *SCALES) and bool(clause.strangers)
    return meaning.kind == "deed" or (describes and not clause.has("screen"))


def _owns(deed: Clause, clause: Clause) -> bool:
    """After "the lamp is too bright" or "turn on the lamp", "the brightness" is the lamp's."""
    subject = subject_of(clause)
    if subject_of(deed) == subject:
        return not _makes_up_for(deed, clause)
    is_lit = deed.has("on") and not deed.has("errand")
    return is_lit and subject == "brightness" and not clause.has("screen", "device")


def _makes_up_for(complaint: Clause, order: Clause) -> bool:
    """In "the street is noisy, turn the volume up", the order cannot be for the street."""
    return is_complaint(complaint) and direction(complaint) * direction(order) < 0


def _is_a_bare_noun(clause: Clause) -> bool:
    return len(clause.words) == 1 and clause.has_firmly("machine", *NAMED) and not clause.has(*ACTS)


def _topic(meaning: Meaning) -> Wish | None:
    """What "it" stands for after a clause."""
    if meaning.wish:
        return meaning.wish if meaning.wish.is_sure else Wish(FOREIGN, "deed")
    subject = subject_of(meaning.clause)
    if meaning.kind in ("deed", "lookup"):
        return Wish(FOREIGN, meaning.kind, name=subject)
    if subject and (not meaning.clause.strangers or meaning.kind != "talk"):
        is_playing = meaning.clause.has("media") and not meaning.clause.has(*NAMED)
        return Wish(subject, "read", name=PLAYING if is_playing else "")
    return Wish(FOREIGN, "") if meaning.clause.strangers else None


def _without_motives(meanings: Sequence[Meaning]) -> list[Meaning]:
    """In "turn on Bluetooth, I want to use my headphones", nothing is left undone."""
    orders = [each.clause for each in meanings if each.wish and each.wish.is_sure]

    def is_a_motive(clause: Clause) -> bool:
        follows = any(order.words[0].start < clause.words[0].start for order in orders)
        is_an_aim = follows and clause.at(0, "aim")
        return is_an_aim or any(_makes_up_for(clause, order) for order in orders)

    return [
        Meaning(each.clause, "remark") if each.kind == "deed" and is_a_motive(each.clause) else each
        for each in meanings
    ]


def _without_grounds(meanings: Sequence[Meaning]) -> list[Meaning]:
    """In "it's too dark, turn on the lamp", the complaint is only the ground for the order."""
    has_deed = any(
        each.kind == "deed" or (each.wish and not each.wish.is_sure) for each in meanings
    )
    return [
        Meaning(each.clause, "remark")
        if has_deed
        and each.wish
        and each.wish.is_complaint
        and not each.clause.has(*NAMED, "screen")
        else each
        for each in meanings
    ]


def _without_echoes(meanings: Sequence[Meaning]) -> list[Meaning]:
    """ "It's too quiet, turn it up to 60" is one wish: a vague one yields to a clearer one."""

    def clarity(wish: Wish) -> int:
        if wish.act == "unclear":
            return 0
        return (
            1 if wish.is_complaint else 2 if wish.act in ("up", "down") and not wish.amount else 3
        )

    kept: list[Meaning] = []
    previous: int | None = None
    for meaning in meanings:
        earlier = kept[previous].wish if previous is not None else None
        wish = meaning.wish
        same = wish and earlier and (wish.subject == earlier.subject or not wish.subject)
        if (
            wish
            and earlier
            and same
            and previous is not None
            and "read" not in (wish.act, earlier.act)
        ):
            if wish == earlier or clarity(wish) < min(
                clarity(earlier), 3 if wish.act == earlier.act else 2
            ):
                kept.append(replace(meaning, kind="remark", wish=None))
                continue
            if clarity(earlier) < clarity(wish):
                kept[previous] = replace(kept[previous], kind="remark", wish=None)
        previous = len(kept) if wish else previous
        kept.append(meaning)
    return kept
