"""What must hold for any arguments, in every dialect. Each test draws from a fixed seed."""

import json
import random
import re
from itertools import pairwise

import pytest

from rkagent_server.calls import styles
from rkagent_server.calls.steering import CallSteering
from rkagent_server.calls.toolset import Toolset
from rkagent_server.values.conversation import Tool
from tests.support.dialects import WRITERS, dumps, read

ROUNDS = 40
KEYS = ["a", "name", "path", "开关", "x y", "id", "arguments"]
FRAGMENTS = [
    *"ab7 亮🌙\"'\\/{}[](),:=<>&\n\t`，：“”",
    *("0000", "1.10", "true", "null", "\\n", "E:\\Work\\notes", '"}}', '", "', "```", "]]>"),
    *("<tool_call>", "</tool_call>", "</think>", "</function>", '<param name="k">', "<b>"),
]


def text(draw):
    return "".join(draw.choices(FRAGMENTS, k=draw.randint(0, 4)))


def anything(draw, depth):
    """A schema, and a value that it allows."""
    kind = draw.randrange(10 if depth else 7)
    if kind < 3:
        return {"type": "string"}, text(draw)
    if kind == 3:
        return {"type": "number"}, draw.choice([0, -7, 19.99, 1e21, 10**20])
    if kind == 4:
        return {"type": "boolean"}, draw.random() < 0.5
    if kind == 5:
        return {"type": ["integer", "null"]}, draw.choice([None, 3])
    if kind == 6:
        return {"enum": ["on", "none", 3]}, draw.choice(["on", "none", 3])
    if kind == 7:
        child, item = anything(draw, depth - 1)
        return {"type": "array", "items": child}, [item] * draw.randint(0, 3)
    schema, value = an_object(draw, depth - 1)
    return draw.choice([schema, schema, {}, {"type": "object", "properties": {}}]), value


def an_object(draw, depth=2):
    members = {key: anything(draw, depth) for key in draw.sample(KEYS, draw.randint(0, 3))}
    required = [key for key in members if draw.random() < 0.7]
    value = {k: v for k, (_, v) in members.items() if k in required or draw.random() < 0.7}
    schema = {"type": "object", "properties": {k: s for k, (s, _) in members.items()}}
    if draw.random() < 0.4:
        schema["additionalProperties"] = False
    elif value and draw.random() < 0.4:
        value["zz"] = [1]
    return {**schema, "required": required}, value


def cases(seed, rounds=ROUNDS):
    draw = random.Random(seed)
    for _ in range(rounds):
        schema, arguments = an_object(draw)
        yield draw, Toolset([Tool("do_it", "", schema)]), arguments


def cut(draw, said):
    edges = sorted(draw.choices(range(len(said) + 1), k=len(said) // 3))
    return [said[start:end] for start, end in pairwise([0, *edges, len(said)])]


def same(results, arguments):
    """Compared as JSON, in which 1 is not true."""
    return json.dumps(results, sort_keys=True) == json.dumps([["do_it", arguments]], sort_keys=True)


@pytest.mark.parametrize("dialect", WRITERS)
def test_any_arguments_cut_anywhere_come_back_equal(dialect):
    for draw, tools, arguments in cases(dialect):
        said = WRITERS[dialect]("do_it", arguments)
        assert same(read(cut(draw, said), tools), arguments), said


def punctuation(said, dialect):
    """The spans of the call's own quotes, commas and brackets, which are in no string."""
    if "XML" in dialect:
        return [m.span() for m in re.finditer(r"(?<=\n)</parameter>|</param>", said)]
    spans = []
    strings = r"""(<\|"\|>|<escape>)(?s:.*?)\1|(["'])(?:(?!\2)[^\\]|\\.)*\2"""
    for match in re.finditer(strings + r"|[{}\[\](),:]", said):
        width, (start, end) = len(match[1] or "."), match.span()
        spans += [(start, start + width), (end - width, end)]
    return sorted(set(spans))


@pytest.mark.parametrize("dialect", WRITERS)
def test_a_damaged_call_is_the_same_call_or_none(dialect):
    for draw, tools, arguments in cases(dialect, ROUNDS // 2):
        said = WRITERS[dialect]("do_it", arguments)
        spans = punctuation(said, dialect)
        for start, end in draw.sample(spans, min(len(spans), 12)):
            if re.fullmatch(r"\w,\w", said[start - 1 : end + 1]):
                continue  # `[1,2]` has become `[12]`, which is another call and not a damaged one
            damaged = said[:start] + said[end:]
            calls = [result for result in read([damaged], tools) if isinstance(result, tuple)]
            assert not calls or same(calls, arguments), (said, damaged)


STEERED = {
    "tags": styles.JSON_TAGS,
    "list": styles.JSON_LIST,
    "bare": styles.BARE_JSON,
    "Qwen XML": styles.XML,
    "Gemma": styles.GEMMA,
}


def steer(steering, said, draw):
    """Play a model that means to write `said`, and return how much of it was supplied."""
    supplied = 0
    while said:
        token = said[: draw.randint(1, 4)]
        steering.watch(token)
        written = steering.follow(token) or token
        assert said.startswith(written), (written, said)
        said, supplied = said[len(written) :], supplied + len(written) - len(token)
    return supplied


@pytest.mark.parametrize("dialect", STEERED)
def test_steering_leaves_every_allowed_value_open(dialect):
    supplied = 0
    for draw, tools, arguments in cases(dialect):
        said = WRITERS[dialect]("do_it", arguments)
        supplied += steer(CallSteering(tools, STEERED[dialect]), said, draw)
    assert supplied > ROUNDS


PROSE = [
    *("The fan is on.", "好的。", "1 < 2", "a[0]", "{x}", "<b>bold</b>", "\n", "\n\n- item"),
    *("Use do_it for that.", "Then do_it(a=1) runs.", "call: me", "[a link](b)", "it's"),
    *("Write `<tool_call>` first.", 'The "<function_call>" tag.', "The <tool_call> tag opens it."),
    *("It ends at `</think>`.", "A <think> tag and a </think> tag.", "Try `[TOOL_CALLS]` too."),
    *('A row: {"name": "do_it", "price": 12}.', 'See {"name": "Ada", "args": [1]} there.'),
    *("The <tools> list.", "A <tool> element.", "So `<function=do_it>` starts one."),
    'Send {"name": "do_it", "arguments": {}} to run it.',
    'Write `<tool_call>{"name": "do_it", "arguments": {}}</tool_call>` for it.',
    'Like so:\n```\n<tool_call>\n{"name": "do_it", "arguments": {}}\n</tool_call>\n```\nSee?',
    "A kit:\n```xml\n<kit>\n  <tool>saw</tool>\n</kit>\n```\n",
    "In code:\n```python\ndo_it(a=1)\n```\n",
]


def test_prose_comes_back_unchanged_and_is_never_steered():
    draw = random.Random(0)
    tools = Toolset([Tool("do_it", "", {"properties": {"a": {"type": "string"}}})])
    for _ in range(300):
        said = " ".join(draw.choices(PROSE, k=draw.randint(1, 5)))
        assert read(cut(draw, said), tools) == [said], dumps(said)
        assert steer(CallSteering(tools, draw.choice([*STEERED.values()])), said, draw) == 0
