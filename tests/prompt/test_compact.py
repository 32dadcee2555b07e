import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from rkagent_server.prompt.compact import compact_prompt
from rkagent_server.values.conversation import Tool, ToolCall

DATA = Path(__file__).parent.parent / "data"
STRING = {"type": "string"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def line(parameters, description=""):
    return compact_prompt("", [Tool("f", description, parameters)])[0].content.split("\n")[-1]


def examples(*tools):
    messages = compact_prompt("", tools)
    return [(messages[i - 1].content, *m.calls) for i, m in enumerate(messages) if m.calls]


def check(tools):
    system, *turns = messages = compact_prompt("Be brief.", tools)
    assert messages == compact_prompt("Be brief.", tools)
    assert system.role == "system"
    assert system.content.startswith("Be brief.\n\n")
    assert [turn.role for turn in turns] == ["user", "assistant"] * (len(turns) // 2)
    assert all(turn.content or turn.calls for turn in turns)
    schemas = {tool.name: tool.parameters for tool in tools}
    assert all(f"\n{name}(" in system.content for name in schemas)
    for turn in turns:
        for call in turn.calls:
            Draft202012Validator(schemas[call.name]).validate(call.arguments)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "f()"),
        (record(), "f()"),
        (
            record(["a"], a=STRING, b={"type": ["integer", "null"]}),
            "f(a: string, b?: integer|null)",
        ),
        (record(a={"enum": ["开", 1]}, b={"const": None}), 'f(a?: "开"|1, b?: null)'),
        (record(a=True, never=False), "f(a?: any)"),
        (record(a={"type": "array", "items": record(["b"], b=STRING)}), "f(a?: [{b: string}])"),
        (record(a={"anyOf": [STRING, {"type": "null"}]}), "f(a?: string|null)"),
        (record(a={**STRING, "description": "Two\nlines."}), "f(a?: string (Two lines))"),
        (record(a={"type": "integer", "maximum": 9}), "f(a?: integer (maximum 9))"),
        (record(a={"type": "boolean", "default": False}), "f(a?: boolean (Default false))"),
        (record(a={"description": "Seats.", "default": 0}), "f(a?: any (Seats. Default 0))"),
        (record(a={"description": "2 by default", "default": 2}), "f(a?: any (2 by default))"),
        (record(a={"default": None}, b={"default": "x" * 99}), "f(a?: any, b?: any)"),
        (record(next={"$ref": "#"}), "f(next?: like the arguments)"),
        (record(a={"$ref": "#/$defs/missing"}), "f(a?: any)"),
        ({"$ref": "#/$defs/P", "$defs": {"P": record(x=STRING)}}, "f(x?: string)"),
        (
            record(a={"$ref": "#/$defs/P"}, b={"$ref": "#/$defs/P"})
            | {"$defs": {"P": record(x=STRING)}},
            "f(a?: {x?: string}, b?: like a)",
        ),
    ],
)
def test_a_tool_takes_one_line(parameters, expected):
    assert line(parameters) == expected
    assert line(parameters, "Do\n it.") == f"{expected}: Do it."


@pytest.mark.parametrize("reference", ["#/$defs/a%20b", "#word", "#/x/0", "own.json#/x/0"])
def test_the_prompt_follows_every_reference_that_validation_follows(reference):
    targets = {"$id": "own.json", "$defs": {"a b": {**STRING, "$anchor": "word"}}, "x": [STRING]}
    assert line(record(a={"$ref": reference}) | targets) == "f(a?: string)"


def test_an_example_gives_the_required_arguments_and_one_optional():
    city = {**STRING, "description": "A city, e.g. Oslo."}
    days = {"type": "integer", "minimum": 1, "maximum": 7}
    unit = {"enum": ["celsius"]}
    parameters = record(["city", "days"], unit=unit, city=city, days=days, language=STRING)
    [(request, call)] = examples(Tool("forecast", "Forecast the weather. Slow.", parameters))
    assert call == ToolCall("forecast", {"city": "Oslo", "days": 1, "unit": "celsius"})
    assert request == 'Forecast the weather, city "Oslo", days 1, unit "celsius"'


@pytest.mark.parametrize(("more", "shown"), [({}, ["to"]), ({"note": STRING}, ["to", "note"])])
def test_an_optional_argument_with_no_sure_example_is_passed_over(more, shown):
    parameters = record(["to"], to=STRING, code={**STRING, "pattern": "^[0-9]+$"}, **more)
    [(_, call)] = examples(Tool("send", "", parameters))
    assert list(call.arguments) == shown


def example_value(schema):
    [(_, call)] = examples(Tool("f", "", record(["a"], a=schema)))
    return call.arguments["a"]


@pytest.mark.parametrize(
    ("description", "value"),
    [
        ("A port, e.g. Hong Kong or Kiel.", "Hong Kong"),
        ("A town, such as Santa Fe, NM.", "Santa Fe, NM"),
        ("A day, e.g. Monday, Friday", "Monday"),
        ("A zone, e.g. Europe/Oslo", "Europe/Oslo"),
        ("For example, 'ls -l /srv' or 'df'", "ls -l /srv"),
        ("A pub, e.g. 'The Cook's Arms'.", "The Cook's Arms"),
        ("A package such as org.example.notes.", "org.example.notes"),
        ("The first day, as YYYY-MM-DD", "2024-05-17"),
        ("Written dd/mm/yyyy.", "17/05/2024"),
    ],
)
def test_an_example_string_has_the_whole_form_that_is_described(description, value):
    assert example_value({**STRING, "description": description}) == value


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer", "default": 3}, 3),
        ({"type": "number", "default": 0.5}, 0.5),
        ({"type": "boolean", "default": False}, False),
        ({"enum": ["low", "high"], "default": "high"}, "high"),
        ({"enum": ["low", "high"], "default": "off"}, "low"),
        ({"type": "integer", "default": 0.5}, 12),
        ({"type": "integer", "default": True}, 12),
        ({"type": "integer", "default": 0, "minimum": 1}, 12),
        ({"type": "number", "default": float("inf")}, 12),
    ],
)
def test_an_example_takes_the_default_if_that_is_valid(schema, value):
    assert json.dumps(example_value(schema)) == json.dumps(value)


@pytest.mark.parametrize(
    ("array", "length"),
    [
        ({"items": STRING}, 2),
        ({"items": {"enum": ["tea", "milk"]}, "minItems": 2}, 2),
        ({"items": STRING, "maxItems": 1}, 1),
        ({"items": {"const": "tea"}, "uniqueItems": True}, 1),
    ],
)
def test_an_example_list_has_two_different_items_where_it_can(array, length):
    items = example_value({"type": "array", **array})
    assert len(items) == len(set(items)) == length


def test_a_tool_with_no_sure_example_is_passed_over():
    strict = Tool("a", "", record(["id"], id={**STRING, "pattern": "^[0-9]+$"}))
    assert examples(strict) == []
    assert [call.name for _, call in examples(strict, Tool("b", "", {}))] == ["b"]


def test_a_tool_that_reads_something_is_shown_answering_a_question():
    shown = examples(Tool("tide", "Get the height of the tide.", {}))
    assert ("What is the height of the tide?", ToolCall("tide", {})) in shown


def test_a_result_is_shown_answered_in_words():
    messages = compact_prompt("", [Tool("ring", "Ring the bell", {})])
    [at] = [i for i, message in enumerate(messages) if "<tool_response>" in message.content]
    assert messages[at - 1].calls
    assert not messages[at + 1].calls


def test_a_name_that_extends_another_is_shown_and_the_shorter_is_not():
    parameters = record(["text"], text=STRING)
    tools = [Tool(name, "Search people", parameters) for name in ("findUser", "findUserByNick")]
    assert {call.name for _, call in examples(*tools)} == {"findUserByNick"}


def test_references_that_double_at_each_level_stay_linear():
    def level(n):
        return record(["a", "b"], a={"$ref": f"#/$defs/{n}"}, b={"$ref": f"#/$defs/{n}"})

    parameters = level(0) | {"$defs": {str(n): level(n + 1) for n in range(200)}}
    prompt = compact_prompt("", [Tool("f", "", parameters)])
    assert len(str(prompt)) < len(json.dumps(parameters))


def test_deep_nesting_does_not_overflow_the_stack():
    parameters = STRING
    for _ in range(5000):
        parameters = record(["a"], a=parameters)
    assert line(parameters).startswith("f(a: {a: ")


def test_the_development_cases_get_sound_prompts_and_expect_offered_tools():
    device_tools = json.loads((DATA / "device_tools.json").read_bytes())
    for case in map(json.loads, (DATA / "call_cases.jsonl").read_bytes().splitlines()):
        tools = [Tool(**tool["function"]) for tool in case.get("tools", device_tools)]
        check(tools)
        assert {call["name"] for call in case["calls"]} <= {tool.name for tool in tools}


def typed(kind, **optional):
    return st.fixed_dictionaries(
        {"type": st.sampled_from([kind, ["null", kind]])}, optional=optional
    )


def records(children):
    return st.builds(
        lambda required, properties: record(required, **properties),
        st.lists(st.sampled_from("abc"), unique=True),
        st.dictionaries(st.sampled_from("abc"), children),
    )


BOUND = st.integers(-40, 40) | st.floats(-40, 40)
COUNT = st.integers(0, 8)
BOUNDS = dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), BOUND)
DEFAULT = BOUND | st.booleans() | st.none() | st.text()
SCHEMAS = st.recursive(
    st.sampled_from([True, False, {}, {"$ref": "#"}, {"enum": []}, {"enum": [1, "a"]}])
    | typed("integer", default=DEFAULT, **BOUNDS)
    | typed("number", multipleOf=st.just(7), default=DEFAULT, **BOUNDS)
    | typed("string", minLength=COUNT, maxLength=COUNT, description=st.text(), format=st.text())
    | typed("boolean", default=DEFAULT),
    lambda children: (
        records(children)
        | typed("array", items=children, minItems=COUNT, maxItems=COUNT, uniqueItems=st.just(True))
        | st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"]),
            st.lists(children, min_size=1, max_size=2),
        )
    ),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(records(SCHEMAS), records(SCHEMAS), st.text())
def test_any_schema_gives_a_sound_prompt_with_valid_examples(first, second, description):
    check([Tool("get", description, first), Tool("get_more", description, second)])
