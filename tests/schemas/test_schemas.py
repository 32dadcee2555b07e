import pytest

from rkagent_server.schemas.schema import Schema
from rkagent_server.schemas.sloppy import tidy

SLOW = "^(a+)+$"
ALMOST = "a" * 60 + "!"
DRAFT7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"pattern": SLOW}, "aa", ALMOST),
        ({"items": {"$schema": DRAFT7, "pattern": SLOW}}, ["aa"], [ALMOST]),
        ({"$ref": "#/x/0", "x": [{"$schema": DRAFT7, "pattern": SLOW}]}, "aa", ALMOST),
        ({"patternProperties": {SLOW: {}}, "additionalProperties": False}, {"a": 1}, {ALMOST: 1}),
        ({"pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@\w+$"}, "a.b@c", "a..b@c"),
        ({"properties": {"pattern": {"type": "null"}, "id": False}}, {"pattern": None}, {"id": 1}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", 1]),
        ({"pattern": r"^[\u4e00-\u9fa5]\p{L}{1,20}\/$"}, "亮度/", "ab/"),
        ({"pattern": r"^(?=.*\d)\w+$|^none$|^(?!x)[|]$"}, "none", "some"),
        ({"pattern": r"^off$|^(?=.*\d)(a|\w)+$"}, "a1", "ab"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"multipleOf": 3}, 3 * 10**30, 10**30),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "object", "required": None, "properties": None}, {}, 1),
        ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[1]]),
        ({"$defs": {"a/b": {"const": 1}}, "$ref": "#/$defs/a~1b"}, 1, 2),
    ],
)
def test_validation(schema, valid, invalid):
    assert Schema(schema).problem(valid) is None
    assert Schema(schema).problem(invalid)


def test_references_that_multiply_are_cut_short():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    schema = Schema({"$defs": {**levels, "d40": {}}, "items": {"$ref": "#/$defs/d0"}})
    assert schema.problem([1]) == "the value is too complex to check"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "elsewhere.json#/a"}, "never fetched"),
        ({"dependencies": {"a": [{"n": n} for n in range(50)]}}, "must list strings"),
        ({"$ref": "#/missing"}, "points at nothing"),
        ({"$ref": "#/title", "title": "text"}, "not of type"),
        ({"pattern": r"(a)\1"}, "linear time"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "linear time"),
        ({"pattern": "(?<=a)(b"}, "cannot be used"),
        ({"properties": {"a": {"type": "int"}}}, "properties.a.type"),
    ],
)
def test_a_broken_schema_is_named(schema, cause):
    with pytest.raises(ValueError, match=cause):
        Schema(schema)


@pytest.mark.parametrize(
    "pattern",
    [r"^P(?!$)\d*$", r"(a)\1", r"(?<![a-z]+)b", "^.{1,5000}$", r"(?<q>a)\k<q>", r"\p{Script=Han}"],
)
def test_a_valid_pattern_beyond_re2_refuses_nothing(pattern):
    hard = {"pattern": pattern}
    for schema in (hard, {"not": hard}, {"oneOf": [hard, {"type": "string"}]}):
        checked = Schema({**schema, "maxLength": 2}, skip_hard_patterns=True)
        assert checked.problem("zz") is None and checked.problem("zzz")
    keyed = {"patternProperties": {pattern: {"type": "null"}}, "additionalProperties": False}
    assert Schema(keyed, skip_hard_patterns=True).problem({"z": 1}) is None


@pytest.mark.parametrize(
    ("sloppy", "meant"),
    [
        ({"properties": [], "required": {}}, {"properties": {}}),
        (
            {"properties": {"a": [], "b": "int"}},
            {"properties": {"a": {}, "b": {"type": "integer"}}},
        ),
        (
            {"properties": {"a": {"required": True}, "b": {"required": False}}, "required": "c"},
            {"properties": {"a": {}, "b": {}}, "required": ["c", "a"]},
        ),
        ({"$defs": {"a": {"type": "Float64"}}}, {"$defs": {"a": {"type": "number"}}}),
        ({"anyOf": [{"type": "List[str]"}]}, {"anyOf": [{"type": "array"}]}),
        ({"items": {"type": "string[]"}}, {"items": {"type": "array"}}),
        ({"type": "Optional[dict]"}, {"type": ["object", "null"]}),
        ({"type": ["str", "STRING", None]}, {"type": ["string", "null"]}),
        ({"type": "any", "maximum": "5"}, {"maximum": 5}),
        ({"type": "bool", "nullable": True}, {"type": ["boolean", "null"], "nullable": True}),
    ],
)
def test_a_sloppy_schema_is_read_as_it_was_meant(sloppy, meant):
    assert tidy(sloppy) == tidy(meant) == meant
    Schema(meant)


def test_data_inside_a_schema_is_not_tidied():
    data = {"type": "int", "required": True, "properties": []}
    schema = {"properties": {"type": {"const": data}, "required": {"default": data}}}
    assert tidy(schema) == schema
