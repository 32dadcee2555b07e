"""The keywords of JSON Schema under which other schemas stand."""

MAPS = {"properties", "patternProperties", "dependentSchemas"}
DEFINITIONS = {"$defs", "definitions"}
BRANCHES = {"allOf", "anyOf", "oneOf", "prefixItems"}
CHILDREN = {
    *BRANCHES,
    *("not", "if", "then", "else"),
    *("items", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
