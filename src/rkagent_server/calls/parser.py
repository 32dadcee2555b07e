"""Split a model's answer into words and calls, wherever its tokens happen to break.

Every decision is made on one character, so the result cannot depend on the splits. Only text that
may yet turn out to be markup is held back.
"""

import re
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from rkagent_server.calls import markers
from rkagent_server.calls.dialects import DIALECTS
from rkagent_server.calls.dialects.base import Dialect, Fit, Place, Scanner, fit
from rkagent_server.calls.literals import may_be_cut_number
from rkagent_server.calls.toolset import Draft, InvalidCall, Toolset

_LEAD = re.compile(r"(?:```[a-z_]{0,12}\s{1,8}|```(?:json)?)?(?:\[\s{0,16})?")
_UNFINISHED_FENCE = re.compile(r"``?|```[a-z_]{0,12}")
_MAY_START_MARKUP = re.compile(r"[<{\[`]")
_FILLER = ",;[]})"
_TAGS = markers.CALL_TAGS + markers.RESULT_OPENERS + markers.RESULT_CLOSERS
_NAME_ENDS = '">({'


@dataclass(frozen=True)
class Malformed:
    problem: str


Piece = str | Draft | Malformed


class State(Enum):
    WORDS = auto()
    OPENED = auto()  # after an opening tag: a call must follow
    BODY = auto()
    BETWEEN = auto()  # after a call: another may follow
    DONE = auto()  # the rest is no part of the reply


@dataclass
class _Body:
    dialect: Dialect
    scanner: Scanner
    lead: str
    entered_from: State
    text: str = ""
    named: bool = False


class CallParser:
    def __init__(
        self, tools: Toolset, *, untagged: bool = True, after_result: bool = False
    ) -> None:
        """Start on one reply. Without `untagged`, JSON and code outside call tags are words.

        `after_result` says that a real result came just before, which result tags merely quote.
        """
        self.state = State.WORDS
        self._untagged, self._after_result = untagged, after_result
        self._tools = tools
        self._input: deque[str] = deque()
        self._held = ""
        self._at_start = True
        self._body: _Body | None = None
        self._pieces: list[Piece] = []

    def push(self, text: str) -> list[Piece]:
        settled = self.state is State.WORDS and not self._held and not self._at_start
        if settled and not _MAY_START_MARKUP.search(text):
            return [text] if text else []
        self._input.extend(text)
        return self._drain()

    def finish(self, *, cut_off: bool) -> list[Piece]:
        """End the reply. A call that was `cut_off` is dropped: mending would change its sense."""
        pieces: list[Piece] = []
        while self._body is not None:
            self._end_unfinished(self._body, cut_off)
            pieces += self._drain()
        if self.state is State.OPENED and not cut_off:
            pieces.append(Malformed("the call is empty"))
        if self.state is State.WORDS and self._held and not self._held.startswith("<tool_"):
            pieces.append(self._held)
        self.state = State.DONE
        return pieces

    def _drain(self) -> list[Piece]:
        while self._input and self.state is not State.DONE:
            char = self._input.popleft()
            if self._body is not None:
                self._extend(self._body, char)
            else:
                self._held += char
                self._look_for_start()
        self._input.clear()
        pieces, self._pieces = self._pieces, []
        return pieces

    def _look_for_start(self) -> None:
        match = _LEAD.match(self._held)
        lead = match[0] if match else ""
        text = self._held[len(lead) :]
        if not self._untagged and self.state is State.WORDS:
            lead, text = "", self._held
        elif not text or _UNFINISHED_FENCE.fullmatch(self._held):
            return
        if text in _TAGS:
            self._on_tag(text)
            return
        place = Place(self._tools, lead, self._at_start, self.state is not State.WORDS)
        dialects = DIALECTS if self._untagged or place.in_markup else ()
        fits = [(dialect.opens(text, place), dialect) for dialect in dialects]
        if dialect := next((d for found, d in fits if found is Fit.YES), None):
            self._body = _Body(dialect, dialect.scanner(), lead, self.state)
            self._reread(text, State.BODY)
        elif fit(text, *_TAGS) is Fit.NO and all(found is Fit.NO for found, _ in fits):
            self._on_no_start()

    def _on_tag(self, tag: str) -> None:
        self._held = ""
        if tag in markers.CALL_OPENERS:
            self.state = State.OPENED
        elif tag in markers.RESULT_OPENERS and self.state is State.BETWEEN:
            self.state = State.DONE
        elif tag in markers.RESULT_OPENERS and not self._after_result:
            self._fail("only a tool may write a result")
        elif self.state is State.OPENED:
            self._fail("the call is empty")

    def _on_no_start(self) -> None:
        first, rest = self._held[0], self._held[1:]
        if self.state is State.WORDS:
            self._say(first)
        elif self.state is State.OPENED and not (first.isspace() or first == "["):
            self._fail("the call is not in the required form")
        elif not (first.isspace() or first in _FILLER or first == "`"):
            self.state = State.DONE
        self._reread(rest, self.state)

    def _extend(self, body: _Body, char: str) -> None:
        body.text += char
        length = body.scanner.length(body.text)
        if length is not None:
            self._end(body, body.text[:length], body.text[length:])
        elif char in _NAME_ENDS and not body.named and body.entered_from is State.OPENED:
            self._check_name(body)

    def _check_name(self, body: _Body) -> None:
        """Fail an invented tool at its name, so that no NPU time goes into its arguments."""
        if name := body.dialect.name.match(body.text):
            body.named = True
            try:
                self._tools.require_callable(name[1])
            except InvalidCall as error:
                self._fail(str(error))

    def _end_unfinished(self, body: _Body, cut_off: bool) -> None:
        text = body.text.rstrip()
        closer = next((tag for tag in markers.CALL_CLOSERS if text.endswith(tag)), "")
        if self._is_words(body, text):
            self._end(body, body.text, "")
        elif cut_off:
            self._body, self.state = None, State.DONE
        elif not closer and (body.scanner.in_string or may_be_cut_number(text)):
            self._fail("a value is not finished")
        else:
            self._end(body, text.removesuffix(closer).rstrip("`\n "), "")

    def _end(self, body: _Body, text: str, rest: str) -> None:
        self._body = None
        if self._is_words(body, text) and body.entered_from is State.BETWEEN:
            self.state = State.DONE
        elif self._is_words(body, text):
            self._say(body.lead + text)
            self._reread(rest, State.WORDS)
        else:
            try:
                self._pieces += body.dialect.read(text, self._tools)
                self._reread(rest, State.BETWEEN)
            except ValueError as error:
                self._fail(f"the call cannot be read: {error}")

    def _is_words(self, body: _Body, text: str) -> bool:
        return body.entered_from is not State.OPENED and not body.dialect.is_call(text, self._tools)

    def _say(self, words: str) -> None:
        self._at_start = self._at_start and words.isspace()
        if self._pieces and isinstance(self._pieces[-1], str):
            self._pieces[-1] += words
        else:
            self._pieces.append(words)

    def _reread(self, text: str, state: State) -> None:
        self._held, self.state = "", state
        self._input.extendleft(reversed(text))

    def _fail(self, problem: str) -> None:
        self._pieces.append(Malformed(problem))
        self._body, self.state = None, State.DONE
