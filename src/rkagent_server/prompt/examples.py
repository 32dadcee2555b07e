"""Made-up calls that a tool's schema accepts, to show a model what a call looks like."""

import math
import re
from dataclasses import replace
from typing import Any

from rkagent_server.prompt.signatures import one_line, required_names
from rkagent_server.schemas.references import look_up
from rkagent_server.values.conversation import Json, Tool, ToolCall

_SUGGESTED = re.compile(r"""(?:e\.g\.|such as|for example)[,:]? ['"`]?([\w./:@-]*\w)""", re.I)
_WORDS = ("Maple", "Harbor", "Comet", "Violet")
_FORMATS = {
    "date": "2024-05-17",
    "date-time": "2024-05-17T09:30:00Z",
    "time": "09:30:00Z",
    "email": "kim@example.com",
    "uri": "https://example.com",
}
_MOST_EXAMPLE_VALUES = 16
# An example that ignored one of these could teach a call that is then refused.
_UNCHECKED = frozenset(
    {"pattern", "allOf", "oneOf", "not", "if", "prefixItems", "contains", "multipleOf"}
    | {"minProperties", "maxProperties", "patternProperties", "propertyNames", "$dynamicRef"}
    | {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"}
)


class _NoExample(ValueError):
    pass


def example_call(tool: Tool, variant: int = 0) -> ToolCall | None:
    try:
        arguments = _Example(tool.parameters, variant).of({**tool.parameters, "type": "object"})
    except ValueError:  # also a reference that points at nothing
        return None
    return ToolCall(tool.name, arguments) if isinstance(arguments, dict) else None


def example_with_option(tool: Tool) -> ToolCall | None:
    """An example that also gives the first optional argument for which a value can be made up."""
    required = required_names(tool.parameters)
    for name in tool.parameters.get("properties") or ():
        if name not in required:
            stricter = {**tool.parameters, "required": [*required, name]}
            if call := example_call(replace(tool, parameters=stricter)):
                return call
    return None


class _Example:
    """Makes up the least that a schema accepts. Each `variant` gives other values."""

    def __init__(self, root: Json, variant: int) -> None:
        self._root, self._variant = root, variant
        self._room = _MOST_EXAMPLE_VALUES

    def of(self, schema: Any) -> Any:
        self._room -= 1
        schema = {} if schema is True else schema
        if self._room < 0 or not isinstance(schema, dict) or _UNCHECKED & schema.keys():
            raise _NoExample
        if "const" in schema or "enum" in schema:
            options = [schema["const"]] if "const" in schema else schema["enum"]
            if not options:
                raise _NoExample
            return options[self._variant % len(options)]
        if "$ref" in schema or schema.get("anyOf"):
            if schema.get("properties") or required_names(schema):
                raise _NoExample
            if "$ref" in schema:
                return self.of(look_up(self._root, str(schema["$ref"])))
            return self.of(schema["anyOf"][0])
        kind = schema.get("type") or ("object" if "properties" in schema else "string")
        match min(kind, key=lambda name: name == "null") if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties") or {}
                return {key: self.of(fields.get(key)) for key in required_names(schema)}
            case "array" if schema.get("minItems", 0) <= 1 <= schema.get("maxItems", 1):
                return [self.of(schema.get("items", True))]
            case "boolean":
                return self._variant % 2 == 0
            case "integer" | "number":
                return self._number(schema)
            case "string":
                return self._string(schema)
        raise _NoExample

    def _number(self, schema: Json) -> int:
        self._variant += 1
        usual = 5 + 7 * self._variant
        low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
        high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
        for value in (usual, low, low + 1, high, high - 1):
            excluded = value in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
            if low <= value <= high and value % 1 == 0 and not excluded:
                return int(value)
        raise _NoExample

    def _string(self, schema: Json) -> str:
        self._variant += 1
        suggested = _SUGGESTED.search(one_line(schema.get("description")))
        made_up = suggested[1] if suggested else _WORDS[self._variant % len(_WORDS)]
        value = _FORMATS.get(schema["format"]) if "format" in schema else made_up
        shortest, longest = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        if value is None or not shortest <= len(value) <= longest:
            raise _NoExample
        return value
