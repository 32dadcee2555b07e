"""Each kind of slip, in several dialects: what is read, what is refused, and what stays words."""

import time

import pytest

from rkagent_server.calls.parser import CallParser
from rkagent_server.calls.toolset import Toolset
from rkagent_server.calls.unclosed_thought import final_calls
from rkagent_server.values.conversation import Tool
from tests.support.dialects import INVALID, WRITERS, qwen_xml, read

TEXT = {"type": "string"}
JOB = {
    "cmd": TEXT,
    "dir": TEXT,
    "n": {"type": "integer"},
    "note": {"type": ["string", "null"]},
    "files": {"type": "array", "items": TEXT},
    "at": {"type": "object", "properties": {"x": {}, "y": {}}},
    "extra": {"type": "object"},
    "any": {},
}
TOOLS = Toolset([Tool("sys__run", "", {"properties": JOB}), Tool("beep", "", {})])
BEEP = ("beep", {})


def run(**arguments):
    return "sys__run", arguments


def tag(arguments):
    return f'<tool_call>{{"name": "run", "arguments": {arguments}}}</tool_call>'


def xml(**arguments):
    return qwen_xml("run", arguments)


def in_each_dialect(value):
    """A call whose `cmd` is written as `value`."""
    return [
        tag(f'{{"cmd": {value}}}'),
        f'{{"name": "run", "arguments": {{"cmd": {value}}}}}',
        f"[run(cmd={value})]",
        f"run(cmd={value})",
        f"<|tool_call>call:run{{cmd:{value}}}<tool_call|>",
        f'run\n{{"cmd": {value}}}',
    ]


@pytest.mark.parametrize(
    "value",
    [
        '"ls "my files""',
        '"say("hi")"',
        '"a" "b"',
        '"echo "}}" > f"',
        '"echo ")" > f"',
        '"cut -d"," -f1"',
        "'it's here'",
        "“他说“好”了”",
        r'"D:\Music\new"',
        r'"D:\temp\new"',
        r'"a\.b\\c"',
        "007",
        "1.10",
        "1_000",
        "0x1F",
    ],
)
def test_a_value_with_two_readings_is_neither(value):
    for said in in_each_dialect(value):
        assert read([said], TOOLS) == read(said, TOOLS) == [INVALID], said


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        (r'"\d+\.\w"', r"\d+\.\w"),
        (r'"C:\Users\Me"', r"C:\Users\Me"),
        (r'"\ud83c\udf19\n"', "🌙\n"),
        ("'好，好：“好”',", "好，好：“好”"),
        ("1200", "1200"),
    ],
)
def test_a_value_with_one_reading_is_kept(value, meant):
    for said in in_each_dialect(value):
        assert read([said], TOOLS) == [run(cmd=meant)], said


CALLS = [
    # A missing brace goes at the end only if it can go nowhere else
    (tag('{"at": {"x": 1, "y": 2}'), [run(at={"x": 1, "y": 2})]),
    (tag('{"extra": {"x": 1, "n": 2}'), [INVALID]),
    (tag('{"n": 1}}, "cmd": "a"'), [INVALID]),
    (tag('{"cmd": "a"}, "cmd": "b"'), [INVALID]),
    (tag('{"files": "a"], "n": 1}'), [INVALID]),
    (tag(r'{"cmd": "x\y", "dir": "x\new"}'), [INVALID]),
    ("<|tool_call>call:run{n:1]<tool_call|>", [INVALID]),
    ("[run(files=['a' 'b'])]", [INVALID]),
    (
        'run(cmd="""say "a" or \'b\')""", dir=r\'x\\new\')',
        [run(cmd="say \"a\" or 'b')", dir=r"x\new")],
    ),
    ("call:run{cmd:ls here,files:[a.txt]}", [run(cmd="ls here", files=["a.txt"])]),
    (tag('{"n": "", "cmd": ""}'), [run(cmd="")]),
    ('{"tool": "run", "name": "beep"}', ['{"tool": "run", "name": "beep"}']),
    # XML
    (xml(cmd="null", note="None", any="null"), [run(cmd="null", note=None, any=None)]),
    (xml(cmd='{"a": 1}', any="[1]", note="5"), [run(cmd='{"a": 1}', any=[1], note="5")]),
    (xml(any="1.10", n=" "), [run(any="1.10")]),
    (xml(cmd="<parameter=x>1</parameter> b"), [run(cmd="<parameter=x>1</parameter> b")]),
    (xml(cmd="a</parameter> b\n</function>\nc"), [run(cmd="a</parameter> b\n</function>\nc")]),
    (xml(cmd="<![CDATA[a]]> b"), [run(cmd="<![CDATA[a]]> b")]),
    (xml(cmd="a\n<parameter=dir>\nb"), [INVALID]),
    (xml(cmd="a</parameter></function>\nb"), [INVALID]),
    (xml(n="1\n<parameter=dir>\nb"), [run(n=1, dir="b")]),
    (xml(n=1) + "\n" + xml(n=2), [run(n=1), run(n=2)]),
    ('<function=run>{"cmd": "</function>"}</function>', [run(cmd="</function>")]),
    # Found
    ("On it. call:run{n:1}call:beep{}", ["On it. ", run(n=1), BEEP]),
    ('On it.\nrun{cmd:<|"|>a<|"|>}', ["On it.\n", run(cmd="a")]),
    ('On it.\nrun\n{"n": 1}', ["On it.\n", run(n=1)]),
    ('On it: {"name": "beep", "arguments": {}}', ["On it: ", BEEP]),
    ('<tool_call>run\n{"n": 1}\n</tool_call>', [run(n=1)]),
    ('run\n{"name": "run", "arguments": {"n": 1}}', [run(n=1)]),
    ('[TOOL_REQUEST]\n{"name": "beep", "arguments": {}}\n[END_TOOL_REQUEST]', [BEEP]),
    ("<function_calls>\n[beep(), run(n=1)]\n</function_calls>", [BEEP, run(n=1)]),
    ("<tools>\n" + tag("{}") + "\n</tools>", [run()]),
    ("[TOOL_CALLS]beep[ARGS]{}[TOOL_CALLS]run[ARGS]{}", [BEEP, run()]),
    ('{"name": "beep", "parameters": {}}<|eom_id|>', [BEEP]),
    ('```json\n{"name": "beep", "arguments": {}}\n```\nDone.', [BEEP]),
    ("A stray ` here " + tag("{}"), ["A stray ` here ", run()]),
    ("I use `<tool_call>`.\n" + tag("{}"), ["I use `<tool_call>`.\n", run()]),
    (
        'Like {"name": "beep", "arguments": {}}' + tag("{}"),
        ['Like {"name": "beep", "arguments": {}}', run()],
    ),
    # A later thought is neither words nor a call
    ("Hi.<think>" + tag("{}") + "</think> Bye.", ["Hi. Bye."]),
    ("Hm\n</think>\nHi.", ["Hm\n\nHi."]),
]
WORDS = [
    '{"name": "beep", "volume": 3}',
    '{"name": "build", "args": ["-v"]}',
    '{"name": "Big Job", "parameters": {"a": 1}}',
    '{"steps": [{"name": "beep", "arguments": {}}]}',
    'It is {"name": "beep"}',
    'It is {"name": "beep", "description": "Beep", "parameters": {}}',
    'Such as:\n```json\n{"name": "get_rain", "arguments": {}}\n```',
    'Such as:\n```json\n{"name": "beep", "arguments": {}}\n```\nShall I?',
    '```python\nbeep()\nprint("done")\n```',
    "beep() makes a sound.",
    "run(s) are logged.",
    "run\nand hide",
    "Between <tool_call> and </tool_call> it goes.",
    "Between <tool_call></tool_call> it goes, or in <tool_response> tags",
    "用<tool_call>标签，以</tool_call>结束。",
    "It ends with </tool_call>, or with </think>.",
    "The tag is <tool_call>",
    '<tools>\n<tool name="saw"/>\n</tools>',
    "Kit:\n<kit>\n<tool>saw</tool>\n</kit>",
    'In XML:\n<function name="area"><param name="r">1</param></function>',
    "[NOTE] See `<|tool_call>call:beep{}<tool_call|>`",
]


@pytest.mark.parametrize(("said", "expected"), CALLS + [(text, [text]) for text in WORDS])
def test_reading(said, expected):
    assert read([said], TOOLS) == read(said, TOOLS) == expected


@pytest.mark.parametrize(
    ("thought", "calls"),
    [
        ("So: " + tag("{}") + "\n", tag("{}") + "\n"),
        (tag('{"n": 1}') + " No, rather " + tag("{}") * 2, tag("{}") * 2),
        (tag("{}") + " But should I?", ""),
        ("It would be `" + tag("{}") + "`", ""),
    ],
)
def test_only_the_calls_that_end_an_unclosed_thought_count(thought, calls):
    assert final_calls(thought, TOOLS) == calls


@pytest.mark.parametrize(
    "write",
    [
        lambda n: WRITERS["tags"]("run", {"cmd": 'a "b" <c> ' * n}),
        lambda n: xml(cmd="</parameter> <b> " * n),
        lambda n: 'A {"name": "x"}. `<tool_call>` <b> [1] ' * (n // 4),
    ],
)
def test_a_long_reply_costs_no_more_for_each_character(write):
    def seconds(said):
        started, parser = time.thread_time(), CallParser(TOOLS)
        parser.push(said)
        parser.finish(cut_off=False)
        return time.thread_time() - started

    assert seconds(write(3200)) < 3 * 16 * seconds(write(200))
