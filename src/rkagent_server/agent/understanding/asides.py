"""Part an order from the reason that is spoken in the same breath, with no comma between.

A reason is full of unknown words, which would make the order look like one for another thing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rkagent_server.agent.understanding.clauses import ACTS, NAMED, Clause
from rkagent_server.agent.understanding.levels import is_complaint
from rkagent_server.agent.understanding.ownership import subject_of

_FRAMES = ("talk", "suppose", "if", "reason", "quotes")  # they govern all that follows them
_NOUNS = (*NAMED, "place", "device", "home", "media")
_LONGEST_PARTED = 40  # words


def with_asides_apart(clauses: Sequence[Clause], topic_first: bool) -> Iterator[Clause]:
    for clause in clauses:
        *grounds, order = _after_its_ground(clause, topic_first)
        yield from grounds
        yield from _before_its_purpose(order)


def _cuts(clause: Clause) -> Iterator[tuple[Clause, Clause]]:
    if len(clause.words) <= _LONGEST_PARTED:
        for place in range(1, len(clause.words)):
            head = replace(clause, words=clause.words[:place], marked=False)
            yield head, replace(clause, words=clause.words[place:])


def _as_reason(clause: Clause) -> Clause:
    return replace(clause, inherited=clause.inherited | {"reason"})


def _after_its_ground(clause: Clause, topic_first: bool) -> list[Clause]:
    """ "The baby is asleep so lower the volume", and 宝宝睡着了声音小一点."""
    for head, tail in _cuts(clause):
        if _is_a_whole_statement(head) and _is_a_whole_order(tail, topic_first):
            if _points_back(head, tail):
                break
            # "The lamp is too bright" may tell whose brightness is meant, so it is still read.
            return [head if subject_of(head) else _as_reason(head), tail]
    return [clause]


def _points_back(ground: Clause, order: Clause) -> bool:
    """In "the doorbell is annoying mute it", "it" is the doorbell."""
    is_of_a_thing = bool(ground.strangers) and not (ground.at(0, "opener") or ground.has("ground"))
    return is_of_a_thing and order.has("it") and not order.has(*NAMED, "screen", "media")


def _is_a_whole_statement(clause: Clause) -> bool:
    if clause.is_question or clause.forbids or clause.has(*_FRAMES, "verb", "errand"):
        return False
    last = clause.words[-1]
    if clause.has("is"):
        return last.is_stranger or last.has("high", "low", "closes", *_NOUNS)
    is_finished = last.has("closes", "ground")
    return is_finished and bool(clause.strangers) and not clause.has("told", *NAMED)


def _is_a_whole_order(clause: Clause, topic_first: bool) -> bool:
    first = clause.words[1] if clause.at(0, "thus") and len(clause.words) > 1 else clause.words[0]
    openers = ("verb", "polite", "up", "down", "mute", "unmute")
    subjects = (*NAMED, "screen", "sound", "light") if topic_first else ()
    opens = first.has(*openers, *subjects) and not first.has("inflected")
    has_object = bool(subject_of(clause)) or clause.has("it", "app")
    return opens and has_object and clause.has(*ACTS, "open") and not clause.has("is")


def _before_its_purpose(clause: Clause) -> list[Clause]:
    """ "The screen is too dark to read", and 打开相机拍张照."""
    for head, tail in _cuts(clause):
        if head.strangers or head.is_question or head.has(*_FRAMES):
            break
        if tail.has("suppose", "if", "asks", "later") or tail.words[-1].has("asks_last"):
            continue  # 关蓝牙省电吗 asks about the whole
        if _explains_a_complaint(head, tail) or _explains_an_order(head, tail):
            return [head, _as_reason(tail)]
        if _opens_an_app(head) and tail.at(0, "errand", "opener", "want", "seek"):
            return [head, _as_reason(tail) if tail.at(0, "seek") else tail]
    return [clause]


def _explains_a_complaint(head: Clause, tail: Clause) -> bool:
    # A word that holds its own "too" may state a rule: 声音大了伤耳朵.
    is_excess = any(word.has("too") and not word.has("high", "low") for word in head.words)
    if not (is_complaint(head) and is_excess and head.has(*NAMED, "screen", "media")):
        return False
    goes_on = tail.at(0, "to", "for") or head.words[-1].has("closes")
    names_an_owner = tail.at(0, "for") and tail.at(1, "definite") and tail.strangers[:1] == [2]
    says_more = tail.has("verb", "told", "up", "down", "number", "level", "mute")
    return goes_on and not (names_an_owner or says_more)


def _explains_an_order(head: Clause, tail: Clause) -> bool:
    if _opens_an_app(head):
        first = next((word for word in tail.words if not word.has("aim", "to")), tail.words[0])
        is_its_use = first.has("app") and first.has("open")  # "take a photo"
        return is_its_use or tail.at(0, "to", "ground")
    return head.has(*ACTS) and head.has(*NAMED, "screen") and tail.at(0, "ground")


def _opens_an_app(clause: Clause) -> bool:
    """Music is left out, since "open the music to track 3" asks for more than the app."""
    return (
        clause.has("verb") and clause.has("open") and clause.has("app") and not clause.has("media")
    )
