"""Gemma 4's `call:set_lamp{on:true,room:<|"|>den<|"|>}`."""

import json
import re

from rkagent_server.calls.brackets import Brackets
from rkagent_server.calls.dialects.base import Dialect, Fit, Place, fit
from rkagent_server.calls.literals import read_literal
from rkagent_server.calls.markers import GEMMA_QUOTE
from rkagent_server.calls.toolset import Draft, Toolset

_NAME = re.compile(r"call:([\w.:-]{1,128})\{")
_UNFINISHED_NAME = re.compile(r"call:[\w.:-]{0,128}")
_STRING_OR_KEY = re.compile(r'("(?:[^"\\]|\\.)*")|(?<=[{,])\s*([^\s"{}\[\],:]+)\s*:')


def _opens(text: str, place: Place) -> Fit:
    # With no tag before it, too: a runtime that skips special tokens blanks Gemma's markers.
    if not (place.in_markup or place.at_start):
        return Fit.NO
    if _NAME.fullmatch(text):
        return Fit.YES
    return Fit.MAYBE if _UNFINISHED_NAME.fullmatch(text) else fit(text, "call:")


def _read(body: str, tools: Toolset) -> list[Draft]:
    name, brace, rest = body.removeprefix("call:").partition("{")
    parts = (brace + rest).split(GEMMA_QUOTE)
    quoted = "".join(
        json.dumps(part, ensure_ascii=False) if index % 2 else part
        for index, part in enumerate(parts)
    )
    return [Draft(name, read_literal(_STRING_OR_KEY.sub(lambda m: m[1] or f'"{m[2]}":', quoted)))]


DIALECT = Dialect(_opens, Brackets, _read, _NAME)
