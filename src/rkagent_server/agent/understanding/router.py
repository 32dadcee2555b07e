"""Choose the tools that a sentence is shown. Small models misuse whatever they see.

Tools come in whole groups and in the registry's order, so that there are few distinct prompt
prefixes and the daemon keeps them all cached.
"""

import re
from collections.abc import Iterable, Sequence

from rkagent_server.agent.tools.device import DEVICE, PACKAGES
from rkagent_server.agent.tools.registry import Entry
from rkagent_server.agent.tools.shell import MACHINE
from rkagent_server.agent.understanding import vocabulary as words

MAX_TOOLS = 10
_BUILT_IN = (DEVICE, PACKAGES, MACHINE)
_SHORT_SENTENCE = 40
_LONGEST_READ = 2000  # characters; the patterns are not all linear
_FILLER = {"the", "and", "for", "get", "set", "with", "from", "this", "that", "turn", "read", "off"}


class Router:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._keywords = {entry.name: _matcher(_keywords(entry)) for entry in entries}
        self._previous: list[Entry] = []

    def forget(self) -> None:
        self._previous = []

    def route(self, sentence: str) -> list[Entry]:
        text = _without_prohibitions(words.normalise(sentence)[:_LONGEST_READ])
        if not text:
            return []
        named = [entry for entry in self._entries if self._keywords[entry.name].search(text)]
        chosen = self._choose(text, named)
        if len(chosen) > MAX_TOOLS:  # keep those that the sentence names, then the earliest
            ranked = sorted(chosen, key=lambda entry: not self._is_named(entry, text, named))
            chosen = [entry for entry in chosen if entry in ranked[:MAX_TOOLS]]
        self._previous = chosen or self._previous
        return chosen

    def _choose(self, text: str, named: Sequence[Entry]) -> list[Entry]:
        users = {entry.group for entry in named if entry.group not in _BUILT_IN}
        device, machine = _has(_DEVICE_WORDS, text), _has(_MACHINE_WORDS, text)
        launch = _has(words.LAUNCH, text)
        command = launch or _has(words.COMMAND, text)
        chatty = _has(words.SMALL_TALK, text)
        asks = _has(words.QUESTION, text) or _has(words.STATE_QUESTION, text)
        here = (device or machine) and _has(words.THIS_MACHINE, text)

        if _has(words.PACKAGE, text) and (launch or not (users or machine or asks)):
            return self._groups(DEVICE, PACKAGES) or self._reads()
        if users:
            also = [DEVICE] if device and command else [MACHINE] if machine else []
            return self._groups(*users, *also)
        if _is_about_the_world(text) and not (here or launch or (command and (device or machine))):
            return []
        if device or launch:
            if _only_asks_for_state(text):
                has_own_tool = any(e.risk == "read" and e.group == DEVICE for e in named)
                return self._reads() if has_own_tool else self._groups(MACHINE)
            if chatty and not (command or here or asks or _has(words.COMPLAINT, text)):
                return []
            also = [MACHINE] if machine and (asks or not device) else []
            return self._groups(DEVICE, *also) if self._groups(DEVICE) else self._reads()
        if machine:  # shown the other reads too, a small model calls every one of them
            return self._groups(MACHINE)
        if chatty and not (command and _has(words.TARGET, text)):
            return []
        if self._previous and len(text) <= _SHORT_SENTENCE and _has(words.FOLLOW_UP, text):
            return self._previous
        # Unsure: a question that gets no tool gets an invented answer.
        return (self._groups(DEVICE) if command else []) or self._reads()

    def _groups(self, *groups: str) -> list[Entry]:
        return [entry for entry in self._entries if entry.group in groups]

    def _reads(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.risk == "read"]

    @staticmethod
    def _is_named(entry: Entry, text: str, named: Sequence[Entry]) -> bool:
        if entry.name == "open_app_by_name":
            return bool(words.LAUNCH.search(text)) and not words.PACKAGE.search(text)
        return entry in named or entry.group == PACKAGES


def _has(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.search(text) is not None


def _clauses(text: str) -> list[str]:
    return [part.strip() for part in words.CLAUSE_BREAK.split(text) if part.strip()]


def _without_prohibitions(text: str) -> str:
    if not _has(words.FORBIDDING, text):
        return text
    return ", ".join(clause for clause in _clauses(text) if not _has(words.FORBIDDING, clause))


def _is_about_the_world(text: str) -> bool:
    plain = words.EVERYDAY.sub(" ", text)
    # A command can find out why the disk is full, but no switch explains a battery.
    device = _has(_DEVICE_WORDS, plain) and not _has(words.WHY, text)
    technical = device or _has(_MACHINE_WORDS, plain)
    return _has(words.KNOWLEDGE, text) or (_has(words.CURIOSITY, text) and not technical)


def _only_asks_for_state(text: str) -> bool:
    """A question such as "is Wi-Fi on?" is not shown the switch, unless an order follows it."""
    others = [clause for clause in _clauses(text) if not _has(words.STATE_QUESTION, clause)]
    orders = any(_has(words.COMMAND, clause) or _has(words.LAUNCH, clause) for clause in others)
    return len(others) < len(_clauses(text)) and not orders and not _has(words.TARGET, text)


def _keywords(entry: Entry) -> Iterable[str]:
    """A user's tool with no keywords is known by the words of its name and description."""
    if entry.keywords or entry.group in _BUILT_IN:
        return entry.keywords
    text = words.normalise(f"{entry.name} {entry.description}")
    chinese_pairs = re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)
    return [word for word in re.findall(r"[a-z]{3,}", text) if word not in _FILLER] + chinese_pairs


def _matcher(keywords: Iterable[str]) -> re.Pattern[str]:
    """A Latin keyword matches as a whole word, with its usual endings. Chinese has no spaces."""
    alternatives = [
        rf"(?<![a-z]){re.escape(word)}(?:s|es|ed|ing)?(?![a-z])"
        if word.isascii()
        else re.escape(word)
        for word in map(words.normalise, keywords)
        if word
    ]
    return re.compile("|".join(alternatives) or "(?!)")


_DEVICE_WORDS = _matcher(word for each in words.DEVICE_KEYWORDS.values() for word in each)
_MACHINE_WORDS = _matcher(words.MACHINE_KEYWORDS)
