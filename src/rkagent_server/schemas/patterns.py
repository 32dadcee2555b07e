"""A schema's `pattern`, matched in linear time and bounded memory.

Python's `re` backtracks while it holds the GIL, so one pattern could stall every thread. RE2 cannot
backtrack. It has no look-around either, so look-aheads at the start of an anchored pattern, which
zod and pydantic emit, are matched one by one.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]

MAX_LOOK_AHEADS = 6
MAX_PATTERN_BYTES = 2**20

_LOOK_AHEADS = ("^(?=", "^(?!")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]+)\}|.)", re.DOTALL)
# What JavaScript or Python can run and RE2 cannot, by the name of its stand-in.
_BEYOND_RE2 = re.compile(
    r"(?P<group>\(\?(?:<?[=!]|>|P?<\w{1,64}>))"
    r"|(?P<atom>\\[1-9]|\\k<\w{1,64}>|\(\?P=\w{1,64}\)|\\[pP]\{[\w=]{1,64}\}|\[\^\])"
    r"|(?P<character>\\c[A-Za-z]|\\[Zb]|\\[^\x00-\x7f])"
    r"|(?P<count>\{\d+(?:,\d*)?\}\+?|[*+?]\+)"
    r"|\\.",
    re.DOTALL,
)
_STAND_INS = {"group": "(?:", "atom": r"\d", "character": r"\x01", "count": "{1}"}

_Conditions = list[tuple[str, bool]]  # patterns, and whether each must match or must not


@lru_cache(maxsize=16)
def compile_pattern(pattern: str) -> Callable[[str], bool] | None:
    """Make a pattern a search function, or None if RE2 cannot run it. A broken one: ValueError."""
    spelt = _ESCAPE.sub(_in_re2_spelling, pattern)
    try:
        return _search_function(_alternatives(spelt))
    except re2.error:
        pass
    try:
        _compile(_BEYOND_RE2.sub(lambda m: _STAND_INS.get(m.lastgroup or "", m[0]), spelt), 1)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:120]
        if "too large" not in cause:
            raise ValueError(f"the pattern {pattern[:80]!r} cannot be used: {cause}") from None
    return None


def _search_function(alternatives: list[_Conditions]) -> Callable[[str], bool]:
    shares = 1 + sum(len(conditions) - 1 for conditions in alternatives)
    compiled = [[(_compile(part, shares), want) for part, want in c] for c in alternatives]
    return lambda text: any(
        all(bool(check.search(text)) == want for check, want in checks) for checks in compiled
    )


def _alternatives(pattern: str) -> list[_Conditions]:
    """Take a pattern apart, since a look-ahead binds only the alternative that it starts."""
    bars = [index for index, char in _outermost(pattern) if char == "|"]
    parts = [pattern[a + 1 : b] for a, b in zip([-1, *bars], [*bars, len(pattern)], strict=True)]
    alternatives: list[_Conditions] = []
    plain = []
    look_aheads = 0
    for rest in parts:
        conditions: _Conditions = []
        while rest.startswith(_LOOK_AHEADS) and look_aheads < MAX_LOOK_AHEADS:
            end = next((index for index, char in _outermost(rest) if char == ")"), None)
            if end is None or rest.startswith(("?", "*", "{"), end + 1):
                break
            conditions.append((f"^(?:{rest[4:end]})", rest[3] == "="))
            rest = "^" + rest[end + 1 :]
            look_aheads += 1
        if conditions:
            alternatives.append([*conditions, (rest, True)])
        else:
            plain.append(rest)
    return [*alternatives, [("|".join(plain), True)]] if plain else alternatives


def _in_re2_spelling(escape: re.Match[str]) -> str:
    code_point = escape[1] or escape[2]
    return f"\\x{{{code_point}}}" if code_point else escape[0]


def _compile(pattern: str, shares: int) -> Any:
    options = re2.Options()
    options.max_mem = MAX_PATTERN_BYTES // shares
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    finally:
        re2.purge()  # its own cache would keep 128 of them


def _outermost(pattern: str) -> Iterator[tuple[int, str]]:
    """The bars outside any group, and the parentheses that close an outermost one."""
    depth = 0
    escaped = in_class = False
    for index, char in enumerate(pattern):
        if escaped:
            escaped = False
        elif char == "\\":
            escaped = True
        elif in_class:
            in_class = char != "]"
        elif char == "[":
            in_class = True
        elif char in "()|":
            depth += {"(": 1, ")": -1, "|": 0}[char]
            if depth == 0:
                yield index, char
