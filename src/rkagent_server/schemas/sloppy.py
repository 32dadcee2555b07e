"""Rewrite the slips that real clients make in a schema, where only one thing can be meant.

A schema with no slip comes back equal, and one that is broken in another way stays broken.
"""

import json
import re
from dataclasses import replace
from typing import Any

from rkagent_server.schemas.keywords import BRANCHES, CHILDREN, DEFINITIONS, MAPS
from rkagent_server.values.conversation import Conversation, Json

_OTHER_NAMES = {
    "string": "str text char character varchar date datetime uuid",
    "integer": "int uint long short byte bigint biginteger",
    "number": "float double decimal real numeric bigdecimal",
    "boolean": "bool",
    "array": "list tuple set vec vector slice sequence arraylist",
    "object": "dict dictionary map hashmap hashtable mapping record struct",
    "null": "none nil nonetype",
    "any": "mixed unknown",
}
_TYPES = {name: kind for kind, names in _OTHER_NAMES.items() for name in (kind, *names.split())}
_LONGEST_TYPE = 80
_WIDTH = re.compile(r"(?:8|16|32|64|128)$")
_GENERIC = re.compile(r"(\w+)[\[<].*[\]>]")
_OPTIONAL = re.compile(r"optional[\[<](.*)[\]>]|(.*)\?")
_BOUNDS = re.compile(r"(?:min|max)(?:imum|Length|Items|Properties)|exclusiveM..imum|multipleOf")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{1,18})?")
_DEEPEST = 100


def tidy_schemas(conversation: Conversation) -> Conversation:
    """The request with every schema tidied, so that the prompt and the checks see the same."""
    tools = tuple(replace(tool, parameters=tidy(tool.parameters)) for tool in conversation.tools)
    reply_schema = conversation.reply_schema and tidy(conversation.reply_schema)
    return replace(conversation, tools=tools, reply_schema=reply_schema)


def tidy(schema: Json) -> Json:
    """A copy of `schema` in JSON Schema's own spelling."""
    tidied: Json = _tidy(schema, 0)
    return tidied


def _tidy(node: Any, depth: int) -> Any:
    if node == []:  # PHP and Lua write an empty object and an empty list alike
        return {}
    if isinstance(node, str) and _json_types(node):
        node = {"type": node}
    if not isinstance(node, dict) or depth > _DEEPEST:
        return node
    copy = {keyword: _tidy_value(keyword, value, depth + 1) for keyword, value in node.items()}
    _tidy_type(copy)
    _tidy_required(copy, node.get("properties"))
    return copy


def _tidy_value(keyword: str, value: Any, depth: int) -> Any:
    if keyword in MAPS | DEFINITIONS and isinstance(value, dict):
        return {name: _tidy(child, depth) for name, child in value.items()}
    if keyword in MAPS | DEFINITIONS and value == []:
        return {}
    if keyword in CHILDREN and isinstance(value, list) and (value or keyword in BRANCHES):
        return [_tidy(child, depth) for child in value]
    if keyword in CHILDREN:
        return _tidy(value, depth)
    if isinstance(value, str) and _BOUNDS.fullmatch(keyword) and _NUMBER.fullmatch(value):
        return json.loads(value)
    if keyword == "examples" and not isinstance(value, list | None):
        return [value]
    return value


def _tidy_type(node: Json) -> None:
    declared = node.get("type")
    names = declared if isinstance(declared, list) else [declared]
    found = [_json_types(name) for name in names] if declared else []
    if not found or not all(found):
        return
    types = [kind for kinds in found for kind in kinds]
    if node.get("nullable") is True:  # OpenAPI 3.0
        types.append("null")
        if isinstance(node.get("enum"), list) and None not in node["enum"]:
            node["enum"] = [*node["enum"], None]
    types = list(dict.fromkeys(types))
    if "any" in types:
        del node["type"]
    elif types != names:
        node["type"] = types[0] if len(types) == 1 else types


def _json_types(name: object) -> list[str]:
    """The types that a name such as `int64`, `List[str]` or `str | None` stands for, or none."""
    if name is None:
        return ["null"]
    if not isinstance(name, str) or len(name) > _LONGEST_TYPE:
        return []
    name = name.strip().lower()
    if optional := _OPTIONAL.fullmatch(name):
        inner = _json_types(optional[1] or optional[2] or "")
        return [*inner, "null"] if inner else []
    if generic := _GENERIC.fullmatch(name):
        kind = "array" if name.endswith("[]") else _TYPES.get(generic[1])
        return [kind] if kind in ("array", "object") else []
    if "|" in name:
        found = [_json_types(part) for part in name.split("|")]
        return [kind for kinds in found for kind in kinds] if all(found) else []
    kind = "array" if name.startswith("[]") else _TYPES.get(_WIDTH.sub("", name))
    return [kind] if kind else []


def _tidy_required(node: Json, properties: object) -> None:
    """Move each property's `required: true`, as draft 3 has it, to its object's list."""
    required = node.get("required")
    if isinstance(required, bool) or required == {}:
        del node["required"]
    names = node.get("required") or []
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return
    children = properties.items() if isinstance(properties, dict) else ()
    flagged = [name for name, c in children if isinstance(c, dict) and c.get("required") is True]
    if names or flagged:
        node["required"] = list(dict.fromkeys([*names, *flagged]))
