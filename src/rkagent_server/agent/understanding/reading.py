"""Read a sentence: is each clause for the device, for the machine, talk, or not ours?"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause, clauses_of
from rkagent_server.agent.understanding.language import FALLBACK, Language, languages
from rkagent_server.agent.understanding.levels import is_complaint
from rkagent_server.agent.understanding.ownership import subject_of
from rkagent_server.agent.understanding.wishes import FOREIGN, Wish, leaning_on, wish_in
from rkagent_server.agent.understanding.words import language_of, words_of

LONGEST_READ = 2000  # characters
Kind = Literal[
    "device",  # it has a wish
    "machine",  # a command could find it out, or do it
    "deed",  # an order for something that no built-in tool does
    "lookup",  # a question whose answer a model cannot know, such as the weather
    "question",  # any other question
    "talk",  # general knowledge, writing, and supposing
    "forbidden",
    "remark",  # a greeting, a reason or a statement
]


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
    clauses = clauses_of(text, words_of(text, language))
    # A condition governs its whole sentence, and nothing here can wait for one. Nor can a
    # sentence be obeyed whose end was not read.
    blocked = len(sentence) > LONGEST_READ or any(
        clause.has("if", "suppose") and not clause.has("reason") for clause in clauses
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
            meanings.append(Meaning(clause, "device" if wish else _kind(clause, language), wish))
        last = _topic(meanings[-1]) or last
    return Reading(language, _without_echoes(_without_grounds(meanings)))


def _wish(
    clauses: Sequence[Clause], before: Sequence[Meaning], last: Wish | None, language: Language
) -> Wish | None:
    clause, *after = clauses
    subject = subject_of(clause)
    # After "the lamp is too bright", "lower the brightness" is still about the lamp.
    if subject and any(
        each.kind == "deed" and subject_of(each.clause) == subject for each in before
    ):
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
        return Wish(subject, "read")
    return Wish(FOREIGN, "") if meaning.clause.strangers else None


def _kind(clause: Clause, language: Language) -> Kind:
    if clause.has("talk", "suppose") and not _asks_for_a_deed(clause):
        return "talk"
    is_negated = clause.has("not") and clause.has(*ACTS) and not clause.has("is", "enough")
    if clause.forbids or (is_negated and not (clause.strangers or clause.is_question)):
        return "forbidden"
    if clause.has("reason"):
        return "remark"
    if _is_about_the_machine(clause):
        return "machine"
    if clause.is_question and not _asks_for_a_deed(clause):
        is_personal = clause.has("mine", "day", "weekday", "on", "off", "open")
        is_measured = clause.has("gauge") and not clause.has("of")
        is_of_a_thing = (clause.strangers or clause.has("app", "machine")) and not clause.has(
            "greeting"
        )
        lookup = clause.has("live") or ((is_personal or is_measured) and is_of_a_thing)
        return "lookup" if lookup and not clause.has("why") else "question"
    return "deed" if _is_an_order(clause, language) else "remark"


def _asks_for_a_deed(clause: Clause) -> bool:
    """Whether a verb of doing comes before any word of talking: "send Kim a joke"."""
    first = next((w for w in clause.words if not w.has("polite", "greeting", "filler", "to")), None)
    if first is None or clause.has("compose", "asks"):
        return False
    return first.has("errand") or (first.has("verb") and first.has("open", "on", "off"))


def _is_about_the_machine(clause: Clause) -> bool:
    if clause.has_firmly("machine"):
        states = clause.has("is", "told") and not clause.is_question
        return not (states and clause.strangers and not clause.has("device"))
    if clause.strangers or clause.has("place", "home", "next", "weekday") or clause.value("day"):
        return False
    if clause.has("verb") and not (clause.is_question or clause.has("show")):
        return clause.has("device") and clause.has("machine", "halts")
    is_ours = clause.has("device") and clause.is_question and not clause.has("mine")
    return clause.has("machine") or is_ours


def _is_an_order(clause: Clause, language: Language) -> bool:
    things = ("media", "app", "machine", "screen", "light", "place", "device", "settings", *NAMED)
    if clause.at(0, "told"):
        return False
    states = clause.has("is", "told") and not clause.at(0, "verb", "errand")
    if not clause.strangers and not clause.has(*things):
        return not states and clause.has(*ACTS, "minutes", "oclock") and not clause.has("greeting")
    if clause.has("polite") or (subject_of(clause) and is_complaint(clause) and not clause.is_told):
        return True
    if states:
        return False
    if subject_of(clause) and clause.has(*ACTS, "next", "back"):
        return True
    if language.topic_first:
        return clause.has("verb", "errand", "light", "mute") and not clause.at(0, "opener")
    opening = [word for word in clause.words if not word.has("greeting", "filler")][:2]
    if any(word.has("opener") for word in opening):
        return False
    switches = clause.has("on", "off", "up", "down", "mute") and len(clause.words) <= 5
    return switches or any(word.has("verb", "errand") for word in opening)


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
