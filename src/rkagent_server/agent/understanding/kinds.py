"""What sort of thing a clause is, when it has no wish for the device."""

from typing import Literal

from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause
from rkagent_server.agent.understanding.language import Language
from rkagent_server.agent.understanding.levels import is_complaint
from rkagent_server.agent.understanding.ownership import subject_of

_LONGEST_BARE_ORDER = 8  # words. A longer clause with no known verb is left to the model.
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


def kind_of(clause: Clause, language: Language) -> Kind:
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
        is_measured = clause.has("gauge") and (clause.has("within") or not clause.has("of"))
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
    if clause.has("gauge") and clause.has("day"):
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
    if (subject_of(clause) and clause.has(*ACTS, "next", "back")) or _is_shaped_as_an_order(clause):
        return True
    if language.topic_first:
        return clause.has("verb", "errand", "light", "mute") and not clause.at(0, "opener")
    opening = [word for word in clause.words if not word.has("greeting", "filler")][:2]
    if any(word.has("opener") for word in opening):
        return False
    switches = clause.has("on", "off", "up", "down", "mute") and len(clause.words) <= 5
    moves = bool(opening) and opening[0].has("turns")
    return switches or moves or any(word.has("verb", "errand") for word in opening)


def _is_shaped_as_an_order(clause: Clause) -> bool:
    """Whether the form tells it with no known verb: "boil the kettle", "fan to 3", "eco mode"."""
    last = len(clause.words) - 1
    if not clause.strangers or clause.has("opener") or last >= _LONGEST_BARE_ORDER:
        return False
    has_an_object = clause.strangers[0] == 0 and clause.at(1, "definite", "mine")
    has_a_target = any(
        clause.at(place - 1, "to") or (clause.at(place + 1, "percent") and place + 1 == last)
        for place in clause.places("number")
    )
    is_a_sum = len(clause.places("number")) > 1
    return has_an_object or (has_a_target and not is_a_sum) or clause.at(last, "mode")
