"""`{"name": ..., "arguments": {...}}`: in tags, in a list, in a code fence or bare."""

import json
import re
from dataclasses import replace
from typing import Any

from rkagent_server.calls.brackets import Brackets
from rkagent_server.calls.dialects.base import Dialect, Fit, Place, fit
from rkagent_server.calls.literals import read_json, read_literal, require_encodable
from rkagent_server.calls.toolset import Draft, Toolset

_NAME_KEYS = ("name", "tool", "function", "tool_name", "function_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input")
_WRAPPER_KEYS = ("function", "tool_call", "tool_calls", "function_call")
_STARTS = [
    *(f"{{{key}:" for key in (*_NAME_KEYS, *_WRAPPER_KEYS, "arguments", "parameters")),
    "{type:function",
]
_QUOTES_AND_SPACE = re.compile(r"[\s\"'“”]")
_LONGEST_START = 64
_EARLY_BRACE = re.compile(r"^(\{[^{}:]*:[^{}:]*)\}(?=\s*,)")
_WRITTEN_NAME = re.compile(rf"[{{,](?:{'|'.join(_NAME_KEYS)}):([^,{{}}]+)")
_HAS_ARGUMENTS = re.compile(rf"[{{,](?:{'|'.join(_ARGUMENT_KEYS)}):")


class _Scanner(Brackets):
    def __init__(self) -> None:
        super().__init__()
        self._closed_at: int | None = None

    def length(self, body: str) -> int | None:
        """Find the end, past a bare name: models write `{"name": "f"}, "arguments": {}}`."""
        if self._closed_at is None:
            length = super().length(body)
            if length != len(body) or body.count(":") > 1:
                return length
            self._closed_at = length
            return None
        after = _QUOTES_AND_SPACE.sub("", body[self._closed_at :])
        found = fit(after, *(f",{key}:" for key in _ARGUMENT_KEYS))
        if found is Fit.YES:
            self._closed_at = None
            super().length("{")
        elif found is Fit.NO or len(body) - self._closed_at > _LONGEST_START:
            return self._closed_at
        return None


def _opens(text: str, place: Place) -> Fit:
    if not text.startswith("{") or len(text) > _LONGEST_START:
        return Fit.NO
    return Fit.YES if place.in_markup else fit(_QUOTES_AND_SPACE.sub("", text), *_STARTS)


def _is_call(body: str, tools: Toolset) -> bool:
    bare = _QUOTES_AND_SPACE.sub("", body)
    name = _WRITTEN_NAME.search(bare)
    return bool(name and (tools.resolve(name[1]) or _HAS_ARGUMENTS.search(bare)))


def read(body: str, tools: Toolset) -> list[Draft]:
    try:
        return _drafts(require_encodable(read_json(body)))
    except (json.JSONDecodeError, RecursionError):
        value = read_literal(_EARLY_BRACE.sub(r"\1", body))
        return [replace(draft, mended=True) for draft in _drafts(value)]


def _drafts(value: Any) -> list[Draft]:
    if isinstance(value, list) and value:
        return [draft for item in value for draft in _drafts(item)]
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    name_key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    if name_key is None:
        if wrapper := next((key for key in _WRAPPER_KEYS if key in value), None):
            return _drafts(value[wrapper])
        if len(value) == 1 and not value.keys() & set(_ARGUMENT_KEYS):
            return [Draft(*next(iter(value.items())))]
        raise ValueError('it has no "name"')
    members = {key: member for key, member in value.items() if key != name_key}
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in members), None)
    if "description" in members and arguments_key in (None, "parameters"):
        raise ValueError("it describes a tool instead of calling it")
    if members.get("type") == "function":
        del members["type"]
        members.pop("id", None)
    if arguments_key is None:
        return [Draft(value[name_key], members)]
    arguments = members.pop(arguments_key)
    members.pop("id", None)
    return [Draft(value[name_key], arguments, strays=members)]


DIALECT = Dialect(_opens, _Scanner, read, re.compile(r'\{\s*"name"\s*:\s*"([^"\\]*)"'), _is_call)
