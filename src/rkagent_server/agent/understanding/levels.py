"""Which way a clause moves a level, and how far. The host does these sums, never the model."""

from dataclasses import dataclass

from rkagent_server.agent.understanding.clauses import Clause

SCALES = {"volume": (0, 100), "brightness": (1, 255)}
STEP = 10  # points of 100, for a step with no amount
LARGEST_STEP = 25
_TIME_UNITS = ("minutes", "oclock", "ordinal")


@dataclass(frozen=True)
class Amount:
    value: float
    is_share: bool  # of the scale, in points of 100
    is_target: bool  # "to 10", as against "by 10"
    said: float | None = None  # the number as the user wrote it, if in digits

    def on(self, subject: str) -> int:
        low, high = SCALES[subject]
        value = int((self.value * high / 100 if self.is_share else self.value) + 0.5)
        return max(value, low) if self.is_target else value


def points(subject: str, share: float) -> int:
    return Amount(share, is_share=True, is_target=False).on(subject)


def direction(clause: Clause) -> int:
    """1 for up, -1 for down, and 0 if the clause says neither or both."""
    if clause.has("up", "down"):
        return clause.has("up") - clause.has("down")
    # In "quiet music" the adjective only describes.
    stated = [p for p in clause.places("high", "low") if not clause.at(p + 1, "media")]
    way = sum({1 if clause.at(place, "high") else -1 for place in stated})
    if not way:
        return (clause.has("more", "lean")) - clause.has("less")
    if clause.has("enough"):
        return way if clause.has("not") else 0
    if clause.has("not") and clause.has("is"):  # "it is not loud", and "it is not too loud"
        return 0 if clause.has("too") else way
    return -way if clause.has("less") or is_complaint(clause) else way


def is_complaint(clause: Clause) -> bool:
    """ "It is too loud" names the way that the level must not go."""
    grumbles = clause.has("too", "enough") or (clause.has("is") and not clause.has("polite"))
    ordered = clause.has("verb", "want") and not clause.has("is", "not")
    moved = clause.has("up", "down", "number", "level")
    return clause.has("high", "low") and grumbles and not (ordered or moved)


def amount(clause: Clause, way: int) -> Amount | None:
    places = [
        place
        for place in clause.places("number")
        if not clause.at(place + 1, *_TIME_UNITS) and not clause.at(place - 1, "from", "out_of")
    ]
    if places:
        return _from_number(clause, places, way)
    if (level := clause.value("level")) is not None:
        is_moved = clause.has("fraction") and way and not clause.has("to")  # "up a quarter"
        is_step = is_moved or _follows(clause, "level", "by")
        return Amount(level, is_share=True, is_target=not is_step)
    if way and clause.has("extreme"):
        return Amount(100 if way > 0 else 0, is_share=True, is_target=True)
    if way and clause.has("large") and not is_complaint(clause):
        return Amount(LARGEST_STEP, is_share=True, is_target=False)
    return None


def factor(clause: Clause, way: int) -> float | None:
    """The multiple of the present level in "halve it", "double it" and "down by half"."""
    times = clause.value("times")
    if times is None or (clause.has("level") and (not way or _follows(clause, "level", "to"))):
        return None
    is_added = way > 0 and times < 100 and (_compares(clause) or not clause.has("plain"))
    return 1 + times / 100 if is_added else times / 100


def _from_number(clause: Clause, places: list[int], way: int) -> Amount:
    first = last = places[-1]
    word = clause.words[last]
    value = word.tags["number"]
    if last - 1 in places and not word.has("digits") and value >= 10:  # "one fifty"
        first = last - 1
        value += 100 * clause.words[first].tags["number"]
    is_share = clause.at(last + 1, "percent") or clause.at(first - 1, "before")
    said = value if word.has("digits") else None
    before = [each for each in clause.words[:first] if not each.has("filler", "before")][-1:]
    is_target = any(each.has("to") for each in before) or not (way or clause.has("by"))
    is_target |= _measures_a_state(clause, last)
    if clause.at(last + 1, "out_of") and clause.at(last + 2, "number"):
        value, is_share = 100 * value / (clause.words[last + 2].tags["number"] or 1), True
    elif clause.at(last + 1, "tenths"):
        value, is_share = value * 10, True
    elif clause.at(last + 1, "notch") and not is_target:
        value, is_share = value * STEP, True
    elif 0 < value < 1 and not is_share:
        value, is_share = value * 100, True
    return Amount(value, is_share, is_target, said)


def _measures_a_state(clause: Clause, place: int) -> bool:
    """ "80% bright" and "low, 10" are levels, where "80% brighter" and 大10 are steps."""
    following = place + 1 + clause.at(place + 1, "percent", "tenths")
    return (clause.has("plain") or clause.at(following, "high")) and not _compares(clause)


def _compares(clause: Clause) -> bool:
    return clause.has("up", "down", "more", "less", "too", "enough", "by")


def _follows(clause: Clause, tag: str, preposition: str) -> bool:
    return clause.at(clause.places(tag)[0] - 1, preposition)
