from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rkagent_server.calls.parser import CallParser
from rkagent_server.calls.toolset import Toolset
from rkagent_server.values.conversation import Tool
from tests.support import dialects
from tests.support.dialects import INVALID
from tests.support.mangling import mangled_calls, spellings

FAN = {
    "type": "object",
    "properties": {
        "speed": {"type": "integer", "maximum": 255},
        "room": {"type": "string"},
        "mode": {"enum": ["Quiet", "turbo"]},
        "days": {"type": "array", "items": {"type": "integer"}},
    },
}
SHELL = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = Toolset([Tool("set_fan", "", FAN), Tool("beep", "", {})], aliases={"blow": "set_fan"})


def read(chunks, tools=TOOLS, cut_off=False):
    return dialects.read(chunks, tools, cut_off)


def fan(**arguments):
    return "set_fan", arguments


def tag(arguments, name="set_fan"):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


TABLE = [
    # Dialects
    (
        '<|tool_call>call:set_fan{days:[1,2],room:<|"|>a, "b": {<|"|>}<tool_call|><|tool_response>',
        [fan(days=[1, 2], room='a, "b": {')],
    ),
    ("call:set_fan{speed:3}", [fan(speed=3)]),
    (
        '<function name="set_fan"><param name="room"><![CDATA[a<b]]></param></function>',
        [fan(room="a<b")],
    ),
    (
        "<function=set_fan>\n<parameter=room>\n007\n<parameter=speed>\n7\n</function>",
        [fan(room="007", speed=7)],
    ),
    (
        "<function=set_fan>\n<parameter=room>\n a\nb \n</parameter>\n</function>",
        [fan(room=" a\nb ")],
    ),
    ('<function=set_fan>{"speed": 3}</function>', [fan(speed=3)]),
    ('<|tool_call|>[{"name": "beep", "arguments": {}}]<|/tool_call|>', [("beep", {})]),
    (
        '<|python_tag|>{"type": "function", "name": "set_fan", "parameters": {"speed": 3}}',
        [fan(speed=3)],
    ),
    ('[{"type": "function", "function": {"name": "beep", "arguments": "{}"}}]', [("beep", {})]),
    ("[set_fan(speed=-3, room='a)'), beep()]", [fan(speed=-3, room="a)"), ("beep", {})]),
    ("Sure.\n```tool_code\nbeep()\n```", ["Sure.\n", ("beep", {})]),
    ('```xml\n<tool_call>\n```json\n{"tool": "beep"}\n```\n</tool_call>\n```', [("beep", {})]),
    ('<tool_call>{"set_fan": {"speed": 3}}</tool_call>', [fan(speed=3)]),
    ('<tool>{"name": "beep"}</tool>', [("beep", {})]),
    # Form is repaired
    (tag('{"speed": 3}}'), [fan(speed=3)]),
    (tag('{"speed": 3 "room": "a"}'), [fan(speed=3, room="a")]),
    (tag('{speed: 3, room: "it\'s"}'), [fan(speed=3, room="it's")]),
    (tag('{"speed"：3，"room": "他说“好”，"}'), [fan(speed=3, room="他说“好”，")]),
    (
        tag('{"Speed": 3.0, "mode": "quiet", "room": null, "days": 4}'),
        [fan(speed=3, mode="Quiet", days=[4])],
    ),
    (tag('{"room": 101}', "functions.set-fan"), [fan(room="101")]),
    (tag('{"room": "</tool_call>"}', "blow"), [fan(room="</tool_call>")]),
    ('<tool_call>{"name": "set_fan"}, "arguments": {"speed": 3}}</tool_call>', [fan(speed=3)]),
    ('<tool_call>{"name": "set_fan", "speed": 3}</tool_call>', [fan(speed=3)]),
    ('<tool_call>[{"name": "set_fan", "arguments": {"speed": 3}]</tool_call>', [fan(speed=3)]),
    ('<tool_call>{"name": "beep"<tool_call>{"name": "beep"}', [("beep", {})] * 2),
    # Meaning is not
    (tag('{"speed": 900}'), [INVALID]),
    (tag('{"speed": 2.5}'), [INVALID]),
    (tag('{"speed": 1,000}'), [INVALID]),
    (tag('{"speed": 100+50}'), [INVALID]),
    (tag('{"speed": "50%"}'), [INVALID]),
    (tag('{"speed": true}'), [INVALID]),
    (tag('{"room": }'), [INVALID]),
    (tag('{"speed": 1, "speed": 2}'), [INVALID]),
    (tag('{"other": NaN}'), [INVALID]),
    (tag('{"room": "\\ud83c"}'), [INVALID]),
    (tag('{"days": "1, 2"}'), [INVALID]),
    ('<tool_call>{"name": "set_fan", "arguments": {"room": "kitch', [INVALID]),
    ('<tool_call>{"name": "set_fan", "arguments": {"speed": 15', [INVALID]),
    ("[set_fan(speed=level)]", [INVALID]),
    ("[set_fan(3)]", [INVALID]),
    ("[erase(all=True)]", [INVALID]),
    ('{"name": "beep", "description": "Beep", "parameters": {}}', [INVALID]),
    ("<tool_call>I will beep</tool_call>", [INVALID]),
    ("<tool_call>", [INVALID]),
    ("<tool_response>done</tool_response>", [INVALID]),
    # Nothing follows the calls
    (tag("{}") + "\nDone! " + tag("{}"), [fan()]),
    ("Done.</tool_call>", ["Done."]),
]
WORDS = [
    "1 < 2, [a](b) and {c}",
    '{"name": "Ada", "age": 36}',
    '```json\n{"tool": "hammer"}\n```',
    "```python\nprint(1)\n```",
    "[f(x) for x in y]",
    "You can call beep() yourself.",
    "set_fan is a tool",
    "call: me",
    "<tools> <t",
]


@pytest.mark.parametrize(("said", "expected"), TABLE + [(text, [text]) for text in WORDS])
def test_reading(said, expected):
    assert read([said]) == read(said) == expected


def test_one_string_goes_to_the_one_tool_that_takes_it():
    shell = Toolset([Tool("shell", "", SHELL)])
    for said in ('<tool> free -h | grep "M" </tool>', '<tool>free -h | grep "M"'):
        assert read(said, shell) == [("shell", {"command": 'free -h | grep "M"'})]
    assert read("<tool>free -h</tool>") == [INVALID]


@pytest.mark.parametrize("said", spellings({"speed": 150}))
def test_a_call_that_is_cut_off_is_dropped(said):
    tools = Toolset([Tool("do_it", "", FAN)])
    results = read([said[: said.index("150") + 2]], tools, cut_off=True)
    assert results in ([], ["Sure. "])


def test_words_are_not_held_back():
    parser = CallParser(TOOLS)
    for token in ("Well", ",", " a", " < b", " [1]", " {x}", " beep"):
        assert parser.push(token) == [token]


@settings(max_examples=300)
@given(mangled_calls(), st.lists(st.integers(0, 200)))
def test_the_result_is_the_same_wherever_the_tokens_are_split(case, cuts):
    schema, said = case
    tools = Toolset([Tool("do_it", "", schema)])
    edges = [0, *sorted(cuts), len(said) + 200]
    chunks = [said[start:end] for start, end in pairwise(edges)]
    assert read(chunks, tools) == read([said], tools) == read(said, tools)


@given(st.text("<>{}[]()`\"',:=_/| \ntolcanmefu"))
def test_any_text_can_be_parsed(said):
    assert read([said]) == read(said)
