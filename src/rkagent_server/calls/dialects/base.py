"""What the parser needs to know about one way of writing a call."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from rkagent_server.calls.toolset import Draft, Toolset


class Fit(Enum):
    NO = auto()
    MAYBE = auto()  # more text will tell
    YES = auto()


@dataclass(frozen=True)
class Place:
    """Where in the reply a call might be starting."""

    tools: Toolset
    lead: str  # the code fence or list bracket just before it
    at_start: bool  # no words came before
    in_markup: bool  # after an opening tag or another call


class Scanner(Protocol):
    @property
    def in_string(self) -> bool: ...

    def length(self, body: str) -> int | None:
        """Find the call's end as each character joins `body`: its length, once it has ended."""


@dataclass(frozen=True)
class Dialect:
    opens: Callable[[str, Place], Fit]
    scanner: Callable[[], Scanner]
    read: Callable[[str, Toolset], list[Draft]]  # raises ValueError
    name: re.Pattern[str]  # matches from the start, once the tool's name is complete
    # Asked about text outside any tag, which may be ordinary words after all.
    is_call: Callable[[str, Toolset], bool] = lambda body, tools: True


def fit(text: str, *openers: str) -> Fit:
    if text in openers:
        return Fit.YES
    return Fit.MAYBE if any(opener.startswith(text) for opener in openers) else Fit.NO
