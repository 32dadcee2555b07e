"""Hypothesis strategies: random schemas, values that fit them, and calls written badly."""

import json

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "level", "room", "开关", "x y"])
TEXTS = st.text('ab 亮"{}<>,:\\\n', max_size=6)
LEAVES = st.sampled_from(
    [
        ({"type": "boolean"}, st.booleans()),
        ({"type": "integer", "minimum": 0, "maximum": 100}, st.integers(0, 100)),
        ({"type": "number"}, st.sampled_from([-2.5, 0, 7, 1e21])),
        ({"type": "string"}, TEXTS),
        ({"type": "string", "pattern": "^[a-c]{1,3}$"}, st.text("abc", min_size=1, max_size=3)),
        ({"enum": ["on", "off", 3]}, st.sampled_from(["on", "off", 3])),
        ({"type": ["integer", "null"]}, st.none() | st.integers(-9, 9)),
    ]
)
NOISE = st.sampled_from([*"{}[]\"',:9-\n", "“", "null", "<tool_call>", "</tool_call>", "```", ""])


@st.composite
def objects(draw, depth=2):
    """A schema, and a value that is valid against it."""
    properties, required, value = {}, [], {}
    for key in draw(st.lists(KEYS, max_size=3, unique=True)):
        if depth and draw(st.integers(0, 4)) == 0:
            child, member = draw(objects(depth - 1))
        else:
            child, members = draw(LEAVES)
            member = draw(members)
        if draw(st.integers(0, 4)) == 0:
            child, member = {"type": "array", "items": child}, [member] * draw(st.integers(0, 2))
        properties[key] = child
        if draw(st.booleans()):
            required.append(key)
        if key in required or draw(st.booleans()):
            value[key] = member
    closed = {"additionalProperties": False} if draw(st.booleans()) else {}
    return {"type": "object", "properties": properties, "required": required, **closed}, value


def spellings(arguments):
    call = json.dumps({"name": "do_it", "arguments": arguments}, ensure_ascii=False)
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in arguments.items()}
    xml = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in texts.items())
    return [
        f"<tool_call>\n{call}\n</tool_call>",
        f"Sure. <tool_call>[{call}, {call}]</tool_call> Done.",
        f"```json\n{call}\n```",
        f"<tool_call>\n<function=do_it>\n{xml}</function>\n</tool_call>",
        f"[do_it({arguments!r})]",
        f"<|tool_call>call:do_it{json.dumps(arguments)}<tool_call|>",
    ]


@st.composite
def mangled_calls(draw):
    schema, arguments = draw(objects())
    text = draw(st.sampled_from(spellings(arguments)))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(NOISE) + text[start + draw(st.integers(0, 2)) :]
    return schema, text
