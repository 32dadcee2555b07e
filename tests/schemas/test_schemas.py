import pytest

from rkagent_server.schemas.schema import Schema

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
        ({"pattern": r"(a)\1"}, "invalid escape"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "cannot be used"),
        ({"properties": {"a": {"type": "int"}}}, "properties.a.type"),
    ],
)
def test_a_broken_schema_is_named(schema, cause):
    with pytest.raises(ValueError, match=cause):
        Schema(schema)
