"""What a clause is about, and whether that thing is ours.

The vocabulary is closed. A request is ours when the thing acted on is one that we have, and no
unknown word owns it: "the oven's volume" is refused without our knowing what an oven is.
"""

from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause
from rkagent_server.agent.understanding.levels import SCALES


def subject_of(clause: Clause) -> str:
    """What the clause names or implies, whoever owns it."""
    if named := [tag for tag in NAMED if clause.has_firmly(tag)]:
        return named[0]
    if clause.has("screen", "light"):
        return "brightness"
    if clause.has("sound", "media"):
        return "volume"
    return "battery" if clause.has("battery") else ""


def is_ours(clause: Clause, subject: str, topic_first: bool) -> bool:
    """Whether no unknown word owns the subject, or stands where the thing acted on would."""
    strangers = clause.strangers
    if clause.has("home", "machine") and not clause.has("settings"):
        return False
    apps = [place for place in clause.places("app") if not clause.at(place, "media", "settings")]
    if apps and not any(place < apps[0] for place in clause.places(*NAMED)):  # "alarm volume"
        return False
    if clause.has("battery") and not clause.has_firmly("battery") and subject != "battery":
        return False
    if not strangers:
        return not (clause.has("place") and subject == "brightness" and not clause.has("screen"))
    if topic_first:
        return False
    named = [p for p in clause.places(*NAMED, "screen", "media") if not clause.at(p, "weak")]
    if not named and not has_its_object(clause):
        return False
    core = [*named, *clause.places("verb", "it", *ACTS)[:1]]
    # Words after the first stranger past the object are the speaker's own affair.
    object_end = named[0] if named else clause.places("it")[0]
    acts = clause.places(*ACTS)
    end = max(object_end, acts[0] if acts else 0)
    return all(
        _is_aside(clause, place, end, subject) if place > min(core) else _is_address(clause, place)
        for place in strangers
    )


def has_its_object(clause: Clause) -> bool:
    """In "turn it down the baby sleeps", the unknown words cannot be what is turned down."""
    its, acts = clause.places("it"), clause.places(*ACTS)
    return (
        bool(its and acts) and its[0] < acts[0] < clause.strangers[0] and not clause.has("errand")
    )


def _is_address(clause: Clause, place: int) -> bool:
    """A first word that is a name for the assistant, or an unknown verb before "the volume"."""
    is_first = all(word.has("greeting", "polite") for word in clause.words[:place])
    opens = clause.at(place + 1, "verb", "polite", "question", "filler", "mine")
    if clause.at(place, "errand") or clause.at(place + 2, "to"):  # "nag me to turn it down"
        return False
    return is_first and opens and clause.has("verb", "up", "down", "off", "mute", "question")


def _is_aside(clause: Clause, place: int, end: int, subject: str) -> bool:
    if place < end or clause.at(place - 1, *NAMED, "screen", "media"):
        return False
    if clause.at(place, "errand"):
        return clause.at(place - 1, "to")
    owners = ("of", "for") if subject in SCALES else ("of",)
    before = [word for word in clause.words[:place] if not word.has("filler", "mine", "it")]
    return not before or not before[-1].has(*owners)
