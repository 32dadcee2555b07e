"""Tools for a model whose template shows none: one line a tool, then a few example turns.

Small changes here move a small model's accuracy a lot. Score each on tests/data/call_cases.jsonl.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rkagent_server.values.conversation import Json, Message, Tool, ToolCall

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
_GREETING = (Message("user", "Hello!"), Message("assistant", "Hello! How can I help?"))
# Without this, a model answers a real result by making the same call again.
_RESULT = (
    Message("user", '<tool_response>\n{"ok": true, "seconds": 3}\n</tool_response>'),
    Message("assistant", "That worked, and took 3 seconds."),
)
_SUM = (Message("user", "What is 6 plus 9?"), Message("assistant", "15."))
_DIFFERENCE = (Message("user", "How much is 8 minus 3?"), Message("assistant", "5."))
# A model leans towards what it did last, so ending on words curbs calls that nobody asked for.
_SMALL_TALK = (
    Message("user", "I feel great today."),
    Message("assistant", "Glad to hear it!"),
    Message("user", "给我推荐一种水果"),
    Message("assistant", "芒果。"),
)

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_READING = re.compile(r"(?:get|read|fetch|retrieve|report|returns?) (the .+)", re.IGNORECASE)
_SUGGESTED = re.compile(r"""(?:e\.g\.|such as|for example)[,:]? ['"`]?([\w./:@-]*\w)""", re.I)
_WORDS = ("Maple", "Harbor", "Comet", "Violet")
_FORMATS = {
    "date": "2024-05-17",
    "date-time": "2024-05-17T09:30:00Z",
    "time": "09:30:00Z",
    "email": "kim@example.com",
    "uri": "https://example.com",
}
_DEEPEST = 16
_MOST_EXAMPLE_VALUES = 16
# An example that ignored one of these could teach a call that is then refused.
_UNCHECKED = frozenset(
    {"pattern", "allOf", "oneOf", "not", "if", "prefixItems", "contains", "multipleOf"}
    | {"minProperties", "maxProperties", "patternProperties", "propertyNames", "$dynamicRef"}
    | {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"}
)


def compact_prompt(system: str, tools: Sequence[Tool]) -> list[Message]:
    """A system message, then example turns that end with the assistant's."""
    listing = "\n".join(map(_tool_line, tools))
    parts = (system.strip(), _HOW_TO_CALL, f"Tools:\n{listing}")
    usable = [(tool, call) for tool in tools if (call := _example_call(tool))]
    commands = list(_commands(usable, {tool.name for tool in tools}))
    question = _question(usable)
    return [
        Message("system", "\n\n".join(filter(None, parts))),
        *_GREETING,
        *commands,
        *(_RESULT if commands else ()),
        *_SUM,
        *question,
        *_SMALL_TALK,
        *(_DIFFERENCE if question else ()),  # or every question would now seem to need a tool
    ]


def _tool_line(tool: Tool) -> str:
    signature = _Types(tool.parameters).of(tool.parameters)
    if signature in ("object", "any"):
        signature = ""
    elif tool.parameters.get("properties") or "$ref" in tool.parameters:
        signature = signature.removeprefix("{").removesuffix("}")
    return ": ".join(filter(None, (f"{tool.name}({signature})", _one_line(tool.description))))


def _commands(usable: list[tuple[Tool, ToolCall]], names: set[str]) -> Iterator[Message]:
    """Calls of the tool most easily overlooked, if there is one, and of one other."""
    # Where one name starts another, a model tends to stop at the shorter. So the longer gets an
    # example, in a user's few words, and the shorter gets none.
    for tool, _ in usable:
        words = list(_NAME_WORD.finditer(tool.name))[:_DEEPEST]
        shorter = names & {tool.name[: word.end()] for word in words[:-1]}
        if shorter and (call := _example_call(tool, variant=1)):
            match list(call.arguments.values()):
                case [str(value)]:
                    yield from _exchange(f"{words[0][0].capitalize()} {value}", call)
                case _:
                    yield from _exchange(_request(tool, call), call)
            usable = [pair for pair in usable if pair[0].name not in {tool.name, *shorter}]
            break
    for tool, call in [pair for pair in usable if pair[1].arguments][:1] or usable[:1]:
        yield from _exchange(_request(tool, call), call)


def _question(usable: list[tuple[Tool, ToolCall]]) -> list[Message]:
    """Unless shown this, a model makes up the answer to a question that needs a tool."""
    for tool, call in reversed(usable):
        if not call.arguments and (reading := _READING.fullmatch(_action(tool))):
            return _exchange(f"What is {reading[1]}?", call)
    return []


def _exchange(request: str, call: ToolCall) -> list[Message]:
    return [Message("user", request), Message("assistant", calls=(call,))]


def _request(tool: Tool, call: ToolCall) -> str:
    given = (f"{key} {_literal(value)}" for key, value in call.arguments.items())
    return ", ".join((_action(tool), *given))


def _action(tool: Tool) -> str:
    first_sentence = re.split(r"\. |。", _one_line(tool.description), maxsplit=1)[0]
    return first_sentence.rstrip(".") or tool.name.replace("_", " ")


def _one_line(text: object) -> str:
    return " ".join(text.split()) if isinstance(text, str) else ""


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _required(schema: Json) -> list[str]:
    names = schema.get("required")
    return names if isinstance(names, list) else []  # a boolean in draft 3


def _target(root: Json, reference: str) -> Any:
    """What a local `$ref` points at, or None."""
    anchor, *steps = reference.split("/")
    node: Any = root if anchor == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node


class _Types:
    """Writes schemas as short type expressions."""

    def __init__(self, root: Json) -> None:
        self._root = root
        # Spelling a reference out at every use could take exponential room, or never end.
        self._first_uses = {id(root): "the arguments"}

    def of(self, schema: Any, field: str = "", depth: int = 0) -> str:
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "any"

        def joined(separator: str, parts: list[Any]) -> str:
            return separator.join(self.of(part, field, depth + 1) for part in parts)

        if "const" in schema or "enum" in schema:
            return "|".join(map(_literal, schema.get("enum") or [schema.get("const")]))
        if schema.get("properties"):
            return f"{{{self._fields(schema, depth)}}}"
        if "$ref" in schema:
            target = _target(self._root, schema["$ref"])
            if isinstance(target, dict) and id(target) in self._first_uses:
                return f"like {self._first_uses[id(target)]}"
            self._first_uses[id(target)] = field[:64] or "the arguments"
            return self.of(target, field, depth + 1)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return joined("|", options)
        if parts := schema.get("allOf"):
            return joined(" & ", parts)
        if items := schema.get("prefixItems") or schema.get("items"):
            return f"[{joined(', ', items if isinstance(items, list) else [items])}]"
        kind = schema.get("type", "any")
        return "|".join(map(str, kind)) if isinstance(kind, list) else str(kind)

    def _fields(self, schema: Json, depth: int) -> str:
        required = set(_required(schema))
        fields = []
        for name, field in schema["properties"].items():
            if field is False:
                continue
            text = f"{name}{'' if name in required else '?'}: {self.of(field, name, depth + 1)}"
            note = _note(field) if isinstance(field, dict) else ""
            fields.append(f"{text} ({note})" if note else text)
        return ", ".join(fields)


def _note(field: Json) -> str:
    """A description usually gives the format and range itself, so they stand in only for none."""
    facts = (f"{key} {field[key]}" for key in ("format", "minimum", "maximum") if key in field)
    return _one_line(field.get("description")).rstrip(".") or ", ".join(facts)


class _NoExample(Exception):
    pass


def _example_call(tool: Tool, variant: int = 0) -> ToolCall | None:
    try:
        arguments = _Example(tool.parameters, variant).of({**tool.parameters, "type": "object"})
    except _NoExample:
        return None
    return ToolCall(tool.name, arguments) if isinstance(arguments, dict) else None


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
            if schema.get("properties") or _required(schema):
                raise _NoExample
            if "$ref" in schema:
                return self.of(_target(self._root, schema["$ref"]))
            return self.of(schema["anyOf"][0])
        kind = schema.get("type") or ("object" if "properties" in schema else "string")
        match min(kind, key=lambda name: name == "null") if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties") or {}
                return {key: self.of(fields.get(key)) for key in _required(schema)}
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
        suggested = _SUGGESTED.search(_one_line(schema.get("description")))
        made_up = suggested[1] if suggested else _WORDS[self._variant % len(_WORDS)]
        value = _FORMATS.get(schema["format"]) if "format" in schema else made_up
        shortest, longest = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        if value is None or not shortest <= len(value) <= longest:
            raise _NoExample
        return value
