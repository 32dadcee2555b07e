"""`[set_lamp(on=True)]`, as Llama 3.2 and Gemma 3 write calls."""

import ast
import re

from rkagent_server.calls.brackets import Brackets
from rkagent_server.calls.dialects.base import Dialect, Fit, Place, fit
from rkagent_server.calls.literals import parse_python, python_value, require_encodable
from rkagent_server.calls.toolset import Draft, Toolset

_NAME = re.compile(r"([A-Za-z_][\w.-]{0,127})\(", re.ASCII)
_UNFINISHED_NAME = re.compile(r"[A-Za-z_][\w.-]{0,127}", re.ASCII)
_KEYWORD = re.compile(r"[^(]*\(\s*\w+\s*=(?!=)")


def _opens(text: str, place: Place) -> Fit:
    # Elsewhere `name(...)` is far more often prose or sample code than a wish to act.
    marked = "[" in place.lead or "tool" in place.lead
    if place.in_markup or (marked and place.at_start):
        if _NAME.fullmatch(text):
            return Fit.YES
        return Fit.MAYBE if _UNFINISHED_NAME.fullmatch(text) else Fit.NO
    if marked or place.at_start:
        return fit(text, *(f"{name}(" for name in place.tools.schemas))
    return Fit.NO


def _is_call(body: str, tools: Toolset) -> bool:
    return bool(tools.resolve(body.partition("(")[0]) or _KEYWORD.match(body))


def _read(body: str, tools: Toolset) -> list[Draft]:
    name, _, rest = body.strip().partition("(")
    call = parse_python(f"f({rest}" if rest.endswith(")") else f"f({rest})")
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise ValueError("it is not one call")
    keywords = {keyword.arg: python_value(keyword.value) for keyword in call.keywords}
    if None in keywords or len(keywords) < len(call.keywords):
        raise ValueError("each argument needs one name")
    positional = [python_value(argument) for argument in call.args]
    require_encodable([keywords, positional])
    if not keywords and len(positional) == 1 and isinstance(positional[0], dict):
        return [Draft(name, positional[0])]
    return [Draft(name, keywords, positional=tuple(positional))]


DIALECT = Dialect(_opens, Brackets, _read, _NAME, _is_call)
