"""Tools for a model whose template shows none: one line a tool, then a few example turns."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from rkagent_server.conversation import Json, Message, Tool, ToolCall

TOOL_SYSTEM_TEXT = (
    "You are a helpful assistant. Call a tool only when the user asks for what it does. "
    "Answer anything else directly. Report a tool's result briefly, and never claim an action "
    "that has no result."
)
STYLE = "json_list"

_HOW_TO_CALL = (
    "To call tools, reply with only "
    '<tool_call>[{"name": "tool_name", "arguments": {"key": "value"}}]</tool_call>, '
    "one call for each thing asked. If no tool fits, say so."
)
_DEEPEST = 8
_MOST_EXAMPLE_VALUES = 12
_SUGGESTED = re.compile(r"""(?:e\.g\.|such as|for example)[,:]? ['"`]?([\w./:@-]*\w)""", re.I)
_WORDS = ("Maple", "Harbor", "Comet", "Violet")
_FORMATS = {
    "date": "2024-05-17",
    "date-time": "2024-05-17T09:30:00Z",
    "time": "09:30:00Z",
    "email": "kim@example.com",
    "uri": "https://example.com",
}
# An example that ignored one of these could teach a call that is then refused.
_UNCHECKED = frozenset(
    {"pattern", "allOf", "oneOf", "not", "if", "prefixItems", "contains", "minProperties"}
    | {"maxProperties", "dependentRequired", "dependentSchemas", "patternProperties"}
    | {"propertyNames", "multipleOf", "$dynamicRef"}
)


def compact_prompt(system: str, tools: Sequence[Tool]) -> list[Message]:
    """A system message, then example turns that end with the assistant's."""
    listing = "\n".join(map(_tool_line, tools))
    parts = (system.strip(), _HOW_TO_CALL, f"Tools:\n{listing}")
    return [
        Message("system", "\n\n".join(filter(None, parts))),
        Message("user", "Hello!"),
        Message("assistant", "Hello! How can I help?"),
        *(
            turn
            for tool in tools[:2]
            if (call := _example_call(tool, 0))
            for turn in (Message("user", _request(tool, call)), Message("assistant", calls=(call,)))
        ),
        Message("user", "Who wrote Hamlet?"),
        Message("assistant", "Shakespeare."),
    ]


def _tool_line(tool: Tool) -> str:
    types = _Types(tool.parameters)
    line = f"{tool.name}({types.fields(tool.parameters, 0)})"
    return f"{line}: {_one_line(tool.description)}" if tool.description.strip() else line


def _one_line(text: object) -> str:
    return " ".join(text.split()) if isinstance(text, str) else ""


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _target(root: Json, reference: str) -> Any:
    """What a local `$ref` points at, or None."""
    anchor, *steps = reference.split("/")
    node: Any = root if anchor == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node


class _Types:
    """Writes schemas as short type expressions. A referenced schema is spelled out only once."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._seen: set[int] = set()

    def fields(self, schema: Json, depth: int) -> str:
        required = set(schema.get("required") or ())
        fields = []
        for name, field in (schema.get("properties") or {}).items():
            text = f"{name}{'' if name in required else '?'}: {self.of(field, depth + 1)}"
            note = _one_line(field.get("description")) if isinstance(field, dict) else ""
            fields.append(f"{text} ({note.rstrip('.')})" if note else text)
        return ", ".join(fields)

    def of(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "any"
        if id(schema) in self._seen:
            return "object"
        self._seen.add(id(schema))
        if "const" in schema:
            return _literal(schema["const"])
        if "enum" in schema:
            return "|".join(map(_literal, schema["enum"]))
        if "$ref" in schema:
            return self.of(_target(self._root, schema["$ref"]), depth + 1)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return "|".join(self.of(option, depth + 1) for option in options)
        if schema.get("properties"):
            return f"{{{self.fields(schema, depth)}}}"
        if "items" in schema:
            return f"[{self.of(schema['items'], depth + 1)}]"
        kind = schema.get("type", "any")
        return "|".join(kind) if isinstance(kind, list) else str(kind)


class _NoExample(Exception):
    pass


class _Example:
    """Makes up values that a schema accepts. Each `variant` gives other values."""

    def __init__(self, root: Json, variant: int) -> None:
        self._root = root
        self._variant = variant
        self._room = _MOST_EXAMPLE_VALUES

    def of(self, schema: Any) -> Any:
        self._room -= 1
        schema = {} if schema is True else schema
        if self._room < 0 or not isinstance(schema, dict) or _UNCHECKED & schema.keys():
            raise _NoExample
        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum"):
            return options[self._variant % len(options)]
        if "$ref" in schema:
            return self.of(_target(self._root, schema["$ref"]))
        if schema.get("anyOf"):
            return self.of(schema["anyOf"][0])
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties") or {}
                return {key: self.of(fields.get(key)) for key in schema.get("required") or ()}
            case "array":
                return [self.of(schema.get("items", True))]
            case "boolean":
                return self._variant % 2 == 0
            case "integer" | "number":
                self._variant += 1
                low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
                return max(low, min(high, 5 + 7 * self._variant))
            case "string":
                self._variant += 1
                if suggested := _SUGGESTED.search(schema.get("description", "")):
                    return suggested[1]
                return _FORMATS.get(schema.get("format", ""), _WORDS[self._variant % len(_WORDS)])
        raise _NoExample


def _example_call(tool: Tool, variant: int) -> ToolCall | None:
    try:
        arguments = _Example(tool.parameters, variant).of({**tool.parameters, "type": "object"})
    except _NoExample:
        return None
    return ToolCall(tool.name, arguments) if isinstance(arguments, dict) else None


def _request(tool: Tool, call: ToolCall) -> str:
    action = _one_line(tool.description).split(". ")[0].rstrip(".") or tool.name
    values = ", ".join(f"{key} {_literal(value)}" for key, value in call.arguments.items())
    return f"{action}, {values}" if values else action
