"""What one clause asks of the device, if it asks anything of it.

The vocabulary is closed. A request is ours when the thing acted on is one that we have, and no
unknown word owns it: "the oven's volume" is refused without our knowing what an oven is.
"""

from dataclasses import dataclass, replace

from rkagent_server.agent.understanding import levels
from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause
from rkagent_server.agent.understanding.levels import SCALES, Amount

RADIOS = ("wifi", "bluetooth")
FOREIGN = "foreign"  # as a topic: the last thing spoken of was not ours
_NOT_IN_A_NAME = ("verb", "polite", "greeting", "filler", "mine", "program", "opener", "to")
_TIMES = ("day", "weekday", "oclock", "clock", "hours", "hour", "later", "month")


@dataclass(frozen=True)
class Wish:
    """`act` is read, set, up, down, times, mute, unmute, on, off, toggle, open, undo or unclear."""

    subject: str  # one of NAMED, settings, home, back, app or package; empty if unclear
    act: str
    amount: Amount | None = None
    name: str = ""  # of an app, as it was said
    is_sure: bool = True  # false for a name that may be an app's or a garage door's
    is_complaint: bool = False


def subject_of(clause: Clause) -> str:
    """What the clause names or implies, whoever owns it."""
    if named := [tag for tag in NAMED if clause.has_firmly(tag)]:
        return named[0]
    if clause.has("screen", "light"):
        return "brightness"
    if clause.has("sound", "media"):
        return "volume"
    return "battery" if clause.has("battery") else ""


def wish_in(clause: Clause, last: Wish | None, topic_first: bool) -> Wish | None:
    """`last` is what "it" and "a bit more" lean on."""
    if (
        clause.has("talk", "suppose", "why", "reason", "if")
        or clause.is_told
        or _is_for_later(clause)
    ):
        return None
    if clause.is_question:
        return _reading(clause, last, topic_first)
    if clause.has("not") and not levels.is_complaint(clause):
        return None
    if clause.has("not") and clause.has("verb") and not clause.has("sound"):
        return None
    return _navigation(clause) or _setting(clause, last, topic_first) or _app(clause)


def _is_for_later(clause: Clause) -> bool:
    """We have no timer. "For an hour" still begins now."""
    if clause.has("minutes") and not clause.has("for"):
        return True
    times = [word for word in clause.words if word.has(*_TIMES) and not word.has("filler", "is")]
    at_an_hour = any(clause.at(place + 1, "hours") for place in clause.places("number"))
    return not clause.is_question and (at_an_hour or (bool(times) and not clause.has("for")))


def _reading(clause: Clause, last: Wish | None, topic_first: bool) -> Wish | None:
    subject = subject_of(clause)
    if clause.has("machine"):
        return None
    if not subject and last and last.subject in NAMED and clause.has("it") and not clause.strangers:
        return None if clause.has("device", "detail") else Wish(last.subject, "read")
    if subject in RADIOS and clause.has("defines") and not clause.has("on", "off", "detail"):
        return None
    is_named = clause.has(*NAMED) or clause.has("high", "low", "mute")
    if not (subject and is_named) or (clause.strangers and subject != "battery"):
        return None
    return Wish(subject, "read") if _is_ours(clause, subject, topic_first) else None


def _navigation(clause: Clause) -> Wish | None:
    if packages := clause.places("package"):
        word = clause.words[packages[0]]
        opens = clause.has("open", "show") or len(clause.words) == 1
        return (
            Wish("package", "open", name=clause.sentence[word.start : word.end]) if opens else None
        )
    acts = [word for word in clause.words if word.has(*ACTS, "undo") and not word.has("open")]
    if clause.strangers or acts or clause.has("is", "media", "sound", "machine"):
        return None
    if clause.has("settings") and not clause.has("back"):
        # In 设置音量 the word is the verb.
        is_verb = clause.has(*NAMED, "screen") and not clause.has("open", "show")
        return None if is_verb else Wish("settings", "open")
    if clause.has(*NAMED, "app", "settings"):
        return None
    subject = next((tag for tag in ("home", "back") if clause.has(tag)), "")
    return Wish(subject, "open") if subject else None


def _app(clause: Clause) -> Wish | None:
    wanted = clause.has("want") and clause.has("program")
    if not (clause.has("open", "show") or wanted) or clause.has(*NAMED, "is", "off"):
        return None
    name = [word for word in clause.words if word.has("app") or not word.has(*_NOT_IN_A_NAME)]
    if not name or all(word.has("it", "number") for word in name):
        return None
    if any(word.has("machine") and not word.has("weak", "app") for word in name):
        return None
    is_known = len(name) == 1 and name[0].has("app")
    if not (is_known or clause.has("open", "program")):
        return None
    # "Launch" and "the ... app" say that it is an app, unless more than a name follows.
    is_called_one = clause.has("program") and len(name) <= 4 and not clause.has("of", "for")
    said = clause.sentence[name[0].start : name[-1].end]
    return Wish("app", "open", name=said, is_sure=is_known or is_called_one)


def _setting(clause: Clause, last: Wish | None, topic_first: bool) -> Wish | None:
    subject = subject_of(clause)
    if not subject:
        return _follow_up(clause, last)
    if not _is_ours(clause, subject, topic_first):
        return None
    if subject == "brightness" and not clause.has("brightness", "screen"):
        # "Brighter" alone is the screen, but not in a room, nor after talk of a lamp.
        if clause.has("place") or (last and last.subject == FOREIGN):
            return None
    elif (
        last and last.subject == FOREIGN and last.act and not clause.has(*NAMED, "media", "screen")
    ):
        return None
    if wish := _act_on(subject, clause, last):
        return wish
    if clause.strangers or not clause.has(*NAMED) or clause.has("machine"):
        return None
    if clause.has("verb") and not clause.has("show"):
        return None if subject == "battery" or clause.has("on", "off") else Wish(subject, "unclear")
    return Wish(subject, "read")


def _follow_up(clause: Clause, last: Wish | None) -> Wish | None:
    """A clause with no subject of its own, such as "turn it up", "a bit more" or "undo that"."""
    others = ("app", "program", "machine", "device", "settings", "home", "place", "open")
    if clause.has(*others) or (clause.strangers and not _has_its_object(clause)):
        return None
    if last and last.subject == FOREIGN:
        return None
    if clause.has("undo") and not clause.has("on", "off", "number"):
        return Wish("", "undo")
    if last and last.subject in (*SCALES, *RADIOS):
        way = {"up": 1, "down": -1}.get(last.act, 0)
        if way and clause.has("overdone"):
            return Wish(last.subject, "down" if way > 0 else "up")
        if way and clause.has("more", "again") and not clause.has("up", "down", "high", "low"):
            return Wish(
                last.subject, last.act, levels.amount(clause, way) or _repeated(clause, last)
            )
        if wish := _act_on(last.subject, clause, last):
            return wish
    if last and clause.has("again") and not clause.has(*ACTS) and last.act != "unclear":
        return last
    if clause.has("is", "weak") or not clause.has("verb", "it", "up", "down"):
        return None
    if clause.has("up", "down") and clause.has("turns", "lean"):
        # With nothing to lean on, "turn it up" is what people say of sound.
        wish = _act_on("volume", clause, None)
        return Wish("", "unclear") if clause.strangers else wish
    return Wish("", "unclear") if clause.has(*ACTS) and not clause.strangers else None


def _repeated(clause: Clause, last: Wish) -> Amount | None:
    return last.amount if clause.has("again") else None


def _act_on(subject: str, clause: Clause, last: Wish | None) -> Wish | None:
    if clause.has("undo") and not clause.has("on", "off", "number", "level"):
        return Wish(subject, "undo")
    if subject in SCALES:
        return _level(subject, clause, last)
    states = clause.has("is") and not clause.has("polite", "verb")
    is_another = clause.has("media", "number") and not clause.has("for", "to")
    if subject not in RADIOS or states or is_another:
        return None
    for act in ("off", "on", "toggle"):
        if clause.has(act):
            return Wish(subject, act)
    return Wish(subject, "on") if clause.has("want") and not clause.strangers else None


def _level(subject: str, clause: Clause, last: Wish | None) -> Wish | None:
    way, is_complaint = levels.direction(clause), levels.is_complaint(clause)
    if clause.has("is") and not (is_complaint or clause.has("polite", "verb")):
        return None
    if clause.has("weak") and not clause.has(*NAMED):
        return None
    if subject == "volume" and clause.has("mute", "unmute"):
        # "Mute off" lifts it, where "sound off, mute" says one thing twice.
        undoes = not clause.has("volume") or clause.at(
            clause.places("mute", "unmute")[0] - 1, "off"
        )
        lifts = clause.has("unmute") or (clause.has("off") and undoes)
        return Wish(subject, "unmute" if lifts else "mute")
    if times := levels.factor(clause, way):
        return Wish(subject, "times", Amount(times, is_share=False, is_target=False))
    amount = levels.amount(clause, way)
    # "Song 2" and "screen 3" are no levels.
    is_level = clause.has("volume", "brightness", "to", "percent", "light") or not subject_of(
        clause
    )
    if amount and amount.is_target and (is_level or way or clause.has("sound")):
        unsure = clause.has("media") and not (
            way or clause.has("volume", "percent", "sound", "level")
        )
        return None if unsure and clause.has("open", "back") else Wish(subject, "set", amount)
    if way and (
        clause.has(*NAMED, "sound", "light", "up", "down") or not clause.has("more", "less")
    ):
        return Wish(subject, "up" if way > 0 else "down", amount, is_complaint=is_complaint)
    if way and not subject_of(clause):
        return Wish(subject, "up" if way > 0 else "down", amount)
    switches = clause.has("volume") or (last and not subject_of(clause))
    if subject == "volume" and switches and clause.has("on", "off") and not clause.has(*RADIOS):
        return Wish(subject, "mute" if clause.has("off") else "unmute")
    return None


def _is_ours(clause: Clause, subject: str, topic_first: bool) -> bool:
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
    if not named and not _has_its_object(clause):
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


def _has_its_object(clause: Clause) -> bool:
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


def leaning_on(wish: Wish, clause: Clause, *, shares_its_verb: bool = False) -> Wish | None:
    """The same act on another subject, as in "turn off Wi-Fi and Bluetooth"."""
    subject = subject_of(clause)
    bare = not (clause.strangers or clause.has("question", "is", "not", *ACTS))
    bare &= shares_its_verb or not clause.has("verb")
    if bare and any({subject, wish.subject} <= set(kind) for kind in (RADIOS, SCALES)):
        return replace(wish, subject=subject) if wish.act not in ("mute", "unmute") else None
    is_app = wish.subject in ("app", "settings") and len(clause.places("app")) == 1
    if bare and is_app and not clause.has("settings"):
        word = clause.words[clause.places("app")[0]]
        return Wish("app", "open", name=clause.sentence[word.start : word.end])
    return None
