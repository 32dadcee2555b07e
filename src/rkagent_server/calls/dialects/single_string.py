"""`<tool>free -h</tool>`, where the one offered tool takes one string."""

import re

from rkagent_server.calls.dialects import json_call
from rkagent_server.calls.dialects.base import Dialect, Fit, Place, fit
from rkagent_server.calls.toolset import Draft, Toolset, single_string_parameter

OPENER, CLOSER = "<tool>", "</tool>"


class _Scanner:
    in_string = False

    def length(self, body: str) -> int | None:
        return len(body) if body.endswith(CLOSER) else None


def _opens(text: str, place: Place) -> Fit:
    return fit(text, OPENER)


def _read(body: str, tools: Toolset) -> list[Draft]:
    text = body.removeprefix(OPENER).removesuffix(CLOSER).strip()
    if re.match(r'\{\s*"(?:name|tool)"', text):
        return json_call.read(text, tools)
    if len(tools.schemas) == 1 and text:
        [(name, schema)] = tools.schemas.items()
        if parameter := single_string_parameter(schema.root):
            return [Draft(name, {parameter: text})]
    raise ValueError("it does not name a tool and its arguments")


DIALECT = Dialect(_opens, _Scanner, _read, re.compile(r"(?!)"))
