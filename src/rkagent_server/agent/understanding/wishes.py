"""What one clause asks of the device, if it asks anything of it."""

from dataclasses import dataclass, replace

from rkagent_server.agent.understanding import levels
from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause
from rkagent_server.agent.understanding.levels import SCALES, Amount
from rkagent_server.agent.understanding.ownership import has_its_object, is_ours, subject_of

RADIOS = ("wifi", "bluetooth")
FOREIGN = "foreign"  # as a topic: the last thing spoken of was not ours
PLAYING = "playing"  # as a topic's name: "it" is a song, and "turn it off" does not mean mute
_NOT_IN_A_NAME = ("verb", "polite", "greeting", "filler", "mine", "program", "opener", "to")
_TIMES = ("day", "weekday", "oclock", "clock", "hours", "hour", "later", "month")


@dataclass(frozen=True)
class Wish:
    """`act` is read, set, up, down, times, mute, unmute, on, off, toggle, open, undo or unclear."""

    subject: str  # one of NAMED, settings, home, back, app or package; empty if unclear
    act: str
    amount: Amount | None = None
    name: str = ""  # of an app as it was said, or what a FOREIGN request was about
    is_sure: bool = True  # false for a name that may be an app's or a garage door's
    is_complaint: bool = False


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
    return Wish(subject, "read") if is_ours(clause, subject, topic_first) else None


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
    wanted = (clause.has("want") and clause.has("program")) or _asks_for_an_app(clause)
    if not (clause.has("open", "show") or wanted) or clause.has(*NAMED, "is", "off"):
        return None
    name = [word for word in clause.words if word.has("app") or not word.has(*_NOT_IN_A_NAME)]
    if _asks_for_an_app(clause):
        name = [word for word in name if word.has("app")]
    if not name or all(word.has("it", "number") for word in name):
        return None
    if any(word.has("machine") and not word.has("weak", "app") for word in name):
        return None
    is_known = len(name) == 1 and name[0].has("app")
    if not (is_known or clause.has("open", "program")):
        return None
    # "Launch" and "the ... app" say that it is an app, unless more than a name follows.
    is_called_one = (
        clause.has("program") and len(name) <= 4 and not clause.has("of", "for", "numbered")
    )
    said = clause.sentence[name[0].start : name[-1].end]
    return Wish("app", "open", name=said, is_sure=is_known or is_called_one)


def _asks_for_an_app(clause: Clause) -> bool:
    """ "I need the camera" does. "I need an alarm" asks for what an app holds."""
    others = [word for word in clause.words if not word.has("app", "on", *_NOT_IN_A_NAME)]
    if others or len(clause.places("app")) != 1 or clause.has("content", "media", "up", "down"):
        return False
    if clause.at(clause.places("app")[0] - 1, "indefinite"):
        return False  # "I want a camera"
    return clause.has("on", "fetch") if clause.has("verb") else clause.has("polite")


def _setting(clause: Clause, last: Wish | None, topic_first: bool) -> Wish | None:
    subject = subject_of(clause)
    if not subject:
        return _follow_up(clause, last)
    if not is_ours(clause, subject, topic_first):
        return None
    if not clause.has(*NAMED, "media", "screen") and _implies_another(clause, subject, last):
        return None
    if wish := _act_on(subject, clause, last):
        return wish
    if clause.strangers or not clause.has(*NAMED) or clause.has("machine"):
        return None
    if clause.has("verb") and not clause.has("show"):
        return None if subject == "battery" or clause.has("on", "off") else Wish(subject, "unclear")
    return Wish(subject, "read")


def _implies_another(clause: Clause, subject: str, last: Wish | None) -> bool:
    """Whether a bare "brighter" or "louder" goes on from talk of something that is not ours."""
    if last is None or last.subject != FOREIGN:
        return False
    if subject == "brightness":
        return bool(last.act) or clause.has("it")
    return bool(last.act) and (clause.has("it") or last.name == subject)


def _follow_up(clause: Clause, last: Wish | None) -> Wish | None:
    """A clause with no subject of its own, such as "turn it up", "a bit more" or "undo that"."""
    others = ("app", "program", "machine", "device", "settings", "home", "place", "open")
    if clause.has(*others) or (clause.strangers and not has_its_object(clause)):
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
            repeated = last.amount if clause.has("again") else None
            return Wish(last.subject, last.act, levels.amount(clause, way) or repeated)
        if wish := _act_on(last.subject, clause, last):
            return wish
    if last and clause.has("again") and not clause.has(*ACTS) and last.act != "unclear":
        return last
    if clause.has("is", "weak") or not clause.has("verb", "it", "up", "down"):
        return None
    if clause.has("up", "down") and clause.has("turns", "lean") and len(clause.words) > 1:
        # With nothing to lean on, "turn it up" is what people say of sound.
        wish = _act_on("volume", clause, None)
        return Wish("", "unclear") if clause.strangers else wish
    return Wish("", "unclear") if clause.has(*ACTS) and not clause.strangers else None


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
    is_wanted = clause.has("want") or (clause.has("verb") and clause.has("starts"))
    return Wish(subject, "on") if is_wanted and not clause.strangers else None


def _level(subject: str, clause: Clause, last: Wish | None) -> Wish | None:
    way, is_complaint = levels.direction(clause), levels.is_complaint(clause)
    if clause.has("is") and not (is_complaint or clause.has("polite", "verb")):
        return None
    if (clause.has("weak") and not clause.has(*NAMED)) or _starts_playback(clause):
        return None
    if _reports_a_state(clause):
        return None
    if subject == "volume" and clause.has("mute", "unmute"):
        # "Mute off" lifts it, where "sound off, mute" says one thing twice.
        place = clause.places("mute", "unmute")[0]
        undoes = clause.at(place - 1, "off") or not clause.has("volume")
        lifts = clause.has("unmute") or (clause.has("off") and undoes)
        return Wish(subject, "unmute" if lifts else "mute")
    if times := levels.factor(clause, way):
        return Wish(subject, "times", Amount(times, is_share=False, is_target=False))
    amount = levels.amount(clause, way)
    is_implied = not subject_of(clause)
    # "Song 2", "screen 3" and "the radio to 98" are no levels.
    is_level = way or clause.has(*SCALES, "sound", "light", "percent", "level") or is_implied
    is_level = is_level or (clause.has("to") and not clause.has("numbered", "open", "back"))
    if amount and amount.is_target:
        return Wish(subject, "set", amount) if is_level else None
    # Nor is "more music" a step.
    is_moved = clause.has(*SCALES, "sound", "light", "up", "down", "high", "low", "lean")
    if way and (is_moved or is_implied):
        return Wish(subject, "up" if way > 0 else "down", amount, is_complaint=is_complaint)
    switches = clause.has("volume") or (last and last.name != PLAYING and is_implied)
    if subject == "volume" and switches and clause.has("on", "off") and not clause.has(*RADIOS):
        return Wish(subject, "mute" if clause.has("off") else "unmute")
    is_wanted_back = clause.has("volume") and clause.has("fetch", "want") and clause.has("back")
    return Wish(subject, "unmute") if is_wanted_back else None


def _reports_a_state(clause: Clause) -> bool:
    """屏幕黑了 tells what happened, and does not ask for more of it."""
    has_become = any(clause.at(place + 1, "closes") for place in clause.places("high", "low"))
    return has_become and not clause.has("too", "enough", "verb", "polite", "more", "less")


def _starts_playback(clause: Clause) -> bool:
    """In "start the radio on low volume", the level is of something that we cannot start."""
    said = [word for word in clause.words if word.has(*ACTS, "volume", "media")]
    is_started = len(said) > 2 and said[0].has("on") and said[1].has("media")
    return is_started and not clause.at(0, "of") and clause.has("high", "low", "number", "level")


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
