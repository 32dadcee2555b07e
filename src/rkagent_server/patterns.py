"""A schema's `pattern`, matched in linear time.

Python's `re` backtracks while it holds the GIL, so one pattern could stall every thread. The Rust
engine inside pydantic-core cannot backtrack. It has no look-around either, so look-aheads at the
start of an anchored pattern, which zod and pydantic emit, are matched one by one.
"""

from collections.abc import Callable

from pydantic_core import SchemaError, SchemaValidator, core_schema


def compile_pattern(pattern: str) -> Callable[[str], bool]:
    """Return a search function. Raise ValueError for a broken or unsupported pattern."""
    conditions: list[tuple[str, bool]] = []
    rest = pattern
    while rest.startswith(("^(?=", "^(?!")) and (end := _group_end(rest)):
        conditions.append((f"^(?:{rest[4:end]})", rest[3] == "="))
        rest = "^" + rest[end + 1 :]
    conditions.append((rest, True))
    try:
        checks = [
            (SchemaValidator(core_schema.str_schema(pattern=part, regex_engine="rust-regex")), want)
            for part, want in conditions
        ]
    except SchemaError as error:
        cause = str(error).strip().splitlines()[-1].strip().removeprefix("error: ")
        raise ValueError(f"the pattern {pattern[:80]!r} cannot be used: {cause}") from None
    return lambda text: all(check.isinstance_python(text) == want for check, want in checks)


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
