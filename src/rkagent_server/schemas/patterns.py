"""A schema's `pattern`, matched in linear time and bounded memory.

Python's `re` backtracks while it holds the GIL, so one pattern could stall every thread. RE2 cannot
backtrack. It has no look-around either, so look-aheads at the start of an anchored pattern, which
zod and pydantic emit, are matched one by one.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]

MAX_LOOK_AHEADS = 6
MAX_PATTERN_BYTES = 2**20

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]+)\}|.)", re.DOTALL)


@lru_cache(maxsize=16)
def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """Make a schema's pattern a search function. A broken or unsupported one is a ValueError."""
    conditions: list[tuple[str, bool]] = []
    rest = _ESCAPE.sub(_in_re2_spelling, pattern)
    while rest.startswith(("^(?=", "^(?!")) and (end := _group_end(rest)):
        conditions.append((f"^(?:{rest[4:end]})", rest[3] == "="))
        rest = "^" + rest[end + 1 :]
        if len(conditions) > MAX_LOOK_AHEADS:
            raise ValueError(f"the pattern {pattern[:80]!r} has over {MAX_LOOK_AHEADS} look-aheads")
    conditions.append((rest, True))
    try:
        checks = [(_compile(part, len(conditions)), want) for part, want in conditions]
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:120]
        raise ValueError(f"the pattern {pattern[:80]!r} cannot be used: {cause}") from None
    return lambda text: all(bool(check.search(text)) == want for check, want in checks)


def _in_re2_spelling(escape: re.Match[str]) -> str:
    code_point = escape[1] or escape[2]
    return f"\\x{{{code_point}}}" if code_point else escape[0]


def _compile(pattern: str, parts: int) -> Any:
    options = re2.Options()
    options.max_mem = MAX_PATTERN_BYTES // parts
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    finally:
        re2.purge()  # its own cache would keep 128 of them


def _group_end(pattern: str) -> int | None:
    """The index of the parenthesis that closes the first group."""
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
        elif char == "(":
            depth += 1
        elif char == ")":
            depth -= 1
            if depth == 0:
                return index
    return None
