"""Find where a bracketed call ends, a character at a time."""

from rkagent_server.calls.markers import CALL_TAGS, GEMMA_QUOTE

_PAIRS = {"}": "{", "]": "[", ")": "("}
_QUOTE_ENDS = {'"': '"', "'": "'", "“": "”"}
_BEFORE_A_STRING = "{[(,:=，："


class Brackets:
    """Follows nesting and strings, so that a brace or a tag inside a string ends nothing."""

    def __init__(self) -> None:
        self._open: list[str] = []
        self._quote = ""
        self._escaped = False
        self._previous = ""

    @property
    def in_string(self) -> bool:
        return bool(self._quote)

    def length(self, body: str) -> int | None:
        """Find the call's end as each character joins `body`: its length, once it has ended."""
        char = body[-1]
        if body.endswith(GEMMA_QUOTE):
            # The marker's own quotation mark has just opened or closed an ordinary string.
            self._quote = "" if self._quote == GEMMA_QUOTE else GEMMA_QUOTE
        elif self._quote:
            if char == self._quote and not self._escaped:
                self._quote = ""
            self._escaped = char == "\\" and not self._escaped
        elif char == '"' or (char in _QUOTE_ENDS and self._previous in _BEFORE_A_STRING):
            self._quote = _QUOTE_ENDS[char]
        elif char in "{[(":
            self._open.append(char)
        elif char in _PAIRS:
            return self._close(_PAIRS[char], len(body))
        elif char == ">":
            tag = next((tag for tag in CALL_TAGS if body.endswith(tag)), None)
            if tag:
                return len(body) - len(tag)
        if not char.isspace():
            self._previous = char
        return None

    def _close(self, opener: str, length: int) -> int | None:
        self._previous = "}"
        if opener not in self._open:
            return length - 1  # it closes the list around the call, so a brace is missing
        while self._open.pop() != opener:
            pass
        return None if self._open else length
