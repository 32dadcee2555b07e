"""Read almost-JSON, mending its punctuation and nothing else."""

import ast
import json
import re
import warnings
from typing import Any

from rkagent_server.values.conversation import Json

CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_STRING = r'"(?:[^"\\]|\\.)*"'
_CHINESE_PUNCTUATION = re.compile(rf"({_STRING})|[“”]([^“”\"]*)[“”]|([，：])", re.DOTALL)
_MISSING_VALUE = re.compile(r":\s*(?:[,}\]]|$)")
_PUNCTUATION = re.compile(r"""[\s{}\[\]:,"'\\]+""")


def read_literal(text: str) -> Any:
    """Read a model's JSON, mending its punctuation. A value that needs a guess is a ValueError."""
    try:
        try:
            value = read_json(text)
        except json.JSONDecodeError:
            value = _mend(_CHINESE_PUNCTUATION.sub(_plain_punctuation, text).strip())
        return require_encodable(value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def may_be_cut_number(text: str) -> bool:
    """Whether the text ends in a number. A run can end unexplained, so 15 may start 150."""
    return re.search(r"[:=,\[]\s*-?[\d.]+\Z", text[-64:]) is not None


def read_json(text: str) -> Any:
    return json.loads(text, strict=False, object_pairs_hook=_without_conflicts)


def parse_python(text: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError, RecursionError):
        raise ValueError("it is not well formed") from None


def python_value(node: ast.expr | None) -> Any:
    """A Python literal, in which JSON's constants may stand too. Nothing is evaluated."""
    match node:
        case ast.Constant(value=str() | bool() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Name(id=name) if name.lower() in CONSTANTS:
            return CONSTANTS[name.lower()]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [python_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [key.id if isinstance(key, ast.Name) else python_value(key) for key in keys]
            return _without_conflicts(
                [(str(name), python_value(v)) for name, v in zip(names, values, strict=True)]
            )
    raise ValueError("a value is not a plain number, string, list or object")


def require_encodable(value: Any) -> Any:
    """Pass only what JSON can carry, which NaN, infinity and half a surrogate pair are not."""
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise ValueError("a value cannot be written as JSON") from None
    return value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> Json:
    result: Json = {}
    for key, value in pairs:
        if result.setdefault(key, value) is not value and result[key] != value:
            raise ValueError(f"{key!r} is given twice")
    return result


def _plain_punctuation(match: re.Match[str]) -> str:
    string, quoted, mark = match.groups()
    return string or {"，": ",", "：": ":"}.get(mark) or f'"{quoted}"'


def _mend(text: str) -> Any:
    for closers in ("", "}", "}}"):
        try:
            return read_json(text + closers)
        except json.JSONDecodeError:
            pass
    try:
        return python_value(parse_python(text))
    except ValueError:
        pass
    from json_repair import loads

    value = loads(text)
    # json-repair always returns something: it drops what it cannot place and invents what is
    # missing. Its result counts only when punctuation alone has changed.
    if _MISSING_VALUE.search(re.sub(_STRING, '""', text)) or _content(text) != _content(
        json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    ):
        raise ValueError("it is not valid JSON")
    return value


def _content(text: str) -> list[str]:
    words = filter(None, _PUNCTUATION.split(text))
    return [str(CONSTANTS.get(word.lower(), word)) for word in words]
