import pytest

from rkagent_server.calls import styles
from rkagent_server.calls.steering import CallSteering, ReplySteering
from rkagent_server.calls.toolset import Toolset
from rkagent_server.schemas.schema import Schema
from rkagent_server.values.conversation import Tool


def takes(required, **properties):
    closed = {"type": "object", "additionalProperties": False}
    return {**closed, "properties": properties, "required": required}


TOOLS = Toolset(
    [
        Tool("dim", "", takes(["to"], to={"type": "integer", "minimum": 0, "maximum": 255})),
        Tool("heat", "", takes(["to"], to={"type": "number"})),
        Tool("wifi_toggle", "", takes(["on"], on={"type": "boolean"})),
        Tool("say", "", takes(["text"], text={"enum": ["hello"]})),
        Tool("lamp", "", takes(["on"], on={"type": "boolean"}, room={"type": "string"})),
        Tool("beep", "", takes([])),
    ]
)
OPEN = ("<tool_call>", '<tool_call>\n{"name": "')
CLOSE = "}}\n</tool_call>"

# Each step is a token, or a token and what replaces it.
STEPS = {
    "a value past its maximum is the model's": (
        styles.JSON_TAGS,
        [OPEN, "dim", ('",', '", "arguments": {"to": '), "9", "0", "0", ("}}", CLOSE)],
    ),
    "a name is never completed": (
        styles.JSON_TAGS,
        [OPEN, "wifi", "_", "status", '",', ' "arguments'],
    ),
    "nor is an enum": (
        styles.JSON_TAGS,
        [OPEN, "say", ('"', '", "arguments": {"text": "'), "hel", "p", '"', ("}", CLOSE)],
    ),
    "nor a word": (
        styles.JSON_TAGS,
        [OPEN, "wifi_toggle", ('",', '", "arguments": {"on":'), " tr", ("ue", "ue" + CLOSE)],
    ),
    "a minus keeps its space": (
        styles.JSON_TAGS,
        [OPEN, "heat", ('",', '", "arguments": {"to":'), " -", "5"],
    ),
    "an optional key stays open": (
        styles.JSON_TAGS,
        [
            OPEN,
            "lamp",
            ('",', '", "arguments": {"on":'),
            " true",
            ",",
            ' "',
            "room",
            '":',
            ' "',
            "den",
            '"',
            ("}", CLOSE),
        ],
    ),
    "a stray brace is replaced": (
        styles.JSON_TAGS,
        [OPEN, "beep", ('"}', '", "arguments": {' + CLOSE)],
    ),
    "more to say ends the steering": (
        styles.JSON_TAGS,
        [OPEN, "dim", ('",', '", "arguments": {"to": '), "5", ",", ' "x": 1', "}}"],
    ),
    "an inner quote closes nothing": (
        styles.JSON_TAGS,
        [OPEN, "say", ('",', '", "arguments": {"text": "'), "a", ' "', "b", '"'],
    ),
    "nor does one before a comma": (
        styles.JSON_TAGS,
        [OPEN, "say", ('",', '", "arguments": {"text": "'), "print(", '"}', '"', ")"],
    ),
    "nor is what follows one replaced": (
        styles.JSON_TAGS,
        [OPEN, "say", ('",', '", "arguments": {"text": "'), "rm /", '"', "*", '"'],
    ),
    "a list may go on": (
        styles.JSON_LIST,
        [
            "<",
            ("tool", 'tool_call>[{"name": "'),
            "beep",
            ('",', '", "arguments":'),
            " {",
            ("}},", '}}, {"name": "'),
            "dim",
            ('",', '", "arguments": {"to": '),
            "1",
            ("}}]", "}}]</tool_call>"),
        ],
    ),
    "xml": (
        styles.XML,
        [
            "Sure",
            ("<tool_call>", "<tool_call>\n<function"),
            "=say",
            (">", ">\n<parameter=text>\n"),
            "a",
            "<",
            "b",
            "\n",
            "</",
            "parameter",
            (">", ">\n</function>\n</tool_call>"),
        ],
    ),
    "gemma": (
        styles.GEMMA,
        [
            ("<|tool_call>", "<|tool_call>call:"),
            "say",
            ("{", '{text:<|"|>'),
            "hi",
            ('<|"|>', '<|"|>}<tool_call|>'),
        ],
    ),
    "bare": (
        styles.BARE_JSON,
        ['{"', "name", '":', ' "', "dim", ('",', '", "parameters": {"to": '), "1", "}}"],
    ),
}


@pytest.mark.parametrize(("style", "steps"), STEPS.values(), ids=STEPS)
def test_steps(style, steps):
    steering = CallSteering(TOOLS, style)
    for step in steps:
        token, replacement = (step, None) if isinstance(step, str) else step
        steering.watch(token)
        assert steering.follow(token) == replacement, token


@pytest.mark.parametrize(
    ("schema", "start"),
    [(takes(["a"], a={"type": "string"}), '{"a": "'), ({"type": "object"}, "{"), ({}, None)],
)
def test_words_before_a_json_reply_are_replaced_where_its_start_is_known(schema, start):
    assert ReplySteering(Schema(schema)).follow("Sure") == start


@pytest.mark.parametrize(("before", "after_result"), [([], True), (["Use", " "], False)])
def test_half_a_tag_forces_nothing_after_a_result_or_after_words(before, after_result):
    steering = CallSteering(TOOLS, styles.JSON_LIST, after_result=after_result)
    for token in (*before, "<", "tool", "_", "response", ">"):
        steering.watch(token)
        assert steering.follow(token) is None
