"""Qwen3.5's `<function=f><parameter=k>v</parameter></function>`, and MiniCPM5's variant.

Values are untyped text here. The tool's schema gives them their types later.
"""

import re

from rkagent_server.calls.dialects.base import Dialect, Fit, Place, fit
from rkagent_server.calls.markers import CALL_TAGS
from rkagent_server.calls.toolset import Draft, Toolset

_NAME = re.compile(r'<function(?:=| name=)"?([^">]*)"?>')
_PARAMETER = re.compile(r'<param(?:eter)?(?:=| name=)"?([^">]*)"?>')
_PARAMETER_ENDS = ("</parameter>", "</param>")
_END = "</function>"
_VALUE = re.compile(r"\n?(?:<!\[CDATA\[(.*)\]\]>|(.*?))\n?(?:</param(?:eter)?>\s*)?", re.DOTALL)


class _Scanner:
    def __init__(self) -> None:
        self.in_string = False

    def length(self, body: str) -> int | None:
        if not body.endswith(">"):
            return None
        if _PARAMETER.fullmatch(body, body.rfind("<")):
            self.in_string = True
        elif body.endswith((*_PARAMETER_ENDS, _END)):
            self.in_string = False
        if body.endswith(_END):
            return len(body)
        tag = next((tag for tag in CALL_TAGS if body.endswith(tag)), None)
        return len(body) - len(tag) if tag and not self.in_string else None


def _opens(text: str, place: Place) -> Fit:
    return fit(text, "<function=", "<function name=")


def _read(body: str, tools: Toolset) -> list[Draft]:
    name = _NAME.match(body)
    if name is None:
        raise ValueError("the function has no name")
    before, *rest = _PARAMETER.split(body[name.end() :].rstrip().removesuffix(_END))
    if before.strip() and not rest:
        return [Draft(name[1].strip(), before)]  # Llama 3.1 puts JSON between these tags
    arguments: dict[str, str] = {}
    for key, text in zip(rest[::2], rest[1::2], strict=True):
        match = _VALUE.fullmatch(text)
        value = match[match.lastindex or 0] if match else text
        if arguments.setdefault(key.strip(), value) != value or "</param" in value:
            raise ValueError(f"{key!r} is not given once, between its tags")
    return [Draft(name[1].strip(), arguments)]


DIALECT = Dialect(_opens, _Scanner, _read, _NAME)
