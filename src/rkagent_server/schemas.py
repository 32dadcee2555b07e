"""JSON Schema from a stranger: nothing is fetched, and no schema can hang the process."""

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import ValidationError, best_match
from referencing import Registry

from rkagent_server.conversation import Json
from rkagent_server.patterns import compile_pattern

MAX_PATTERNS = 64
MAX_REFERENCE_STEPS = 5_000  # nested anyOf and $ref can multiply the work without end

_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_CHILDREN = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
# A nested "$schema" would make jsonschema switch to its stock validator, and so to `re`.
_DROPPED = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions"}

_running = threading.local()


class _TooComplex(Exception):
    pass


class Schema:
    """A checked copy of a schema, in which every `$ref` is `#/definitions/N`."""

    def __init__(self, schema: Json) -> None:
        """Raise ValueError, naming the cause, when the schema is broken."""
        self._original = schema
        self._targets: dict[str, str] = {}
        self._patterns: dict[str, Callable[[str], bool]] = {}
        self._keywords: set[str] = set()
        self.root: Json = self._copy_all()
        if {"patternProperties", "unevaluatedProperties"} <= self._keywords:
            raise ValueError("patternProperties cannot be combined with unevaluatedProperties")
        draft = _draft_for(self.root, str(schema.get("$schema")))
        self._validator = _guarded(draft)(self.root, registry=Registry())
        try:
            self._errors({})
        except (_TooComplex, RecursionError):
            raise ValueError("its references loop, or multiply without end") from None

    def problem(self, value: object) -> str | None:
        """Say in a few words why `value` is invalid, or None when it is valid."""
        try:
            error = best_match(self._errors(value))
        except (_TooComplex, RecursionError, OverflowError):
            return "the value is too complex to check"
        return None if error is None else _describe(error)

    def resolve(self, node: object) -> Json:
        """Follow references from a node of `root`, for code that reads its types."""
        for _ in range(16):
            if not isinstance(node, dict):
                break
            if "$ref" in node:
                node = self.root["definitions"][node["$ref"].rpartition("/")[2]]
            elif len(node.get("allOf", ())) == 1 and not node.keys() & {"type", "properties"}:
                node = node["allOf"][0]
            else:
                return node
        return {}

    def _errors(self, value: object) -> list[ValidationError]:
        _running.patterns, _running.steps = self._patterns, 0
        return list(self._validator.iter_errors(value))

    def _copy_all(self) -> Json:
        root: Json = self._copy(self._original)
        definitions: Json = {}
        while pending := list(self._targets.items())[len(definitions) :]:
            for reference, key in pending:
                definitions[key] = self._copy(self._look_up(reference))
        return {**root, "definitions": definitions} if definitions else root

    def _copy(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._copy(item) for item in node]
        if not isinstance(node, dict):
            return node
        copy: Json = {}
        for keyword, value in node.items():
            # Clients written in Go and Java send null for a keyword that they leave out.
            if keyword in _DROPPED or (value is None and keyword != "const"):
                continue
            self._keywords.add(keyword)
            if keyword in _REFERENCES:
                key = self._targets.setdefault(str(value), str(len(self._targets)))
                copy["$ref"] = f"#/definitions/{key}"
            elif keyword in _MAPS and isinstance(value, dict):
                copy[keyword] = {name: self._copy(child) for name, child in value.items()}
            else:
                copy[keyword] = self._copy(value) if keyword in _CHILDREN else value
        if isinstance(copy.get("pattern"), str):
            self._compile(copy["pattern"])
        if isinstance(copy.get("patternProperties"), dict):
            for pattern in copy["patternProperties"]:
                self._compile(pattern)
        return copy

    def _compile(self, pattern: str) -> None:
        if pattern not in self._patterns:
            if len(self._patterns) == MAX_PATTERNS:
                raise ValueError(f"it has more than {MAX_PATTERNS} different patterns")
            self._patterns[pattern] = compile_pattern(pattern)

    def _look_up(self, reference: str) -> Any:
        document, _, pointer = reference.partition("#")
        if document and document != self._original.get("$id"):
            raise ValueError(f"$ref {reference[:80]!r} is outside the schema, and is never fetched")
        node: Any = self._original
        try:
            if pointer and not pointer.startswith("/"):
                return next(d for d in node["$defs"].values() if d.get("$anchor") == pointer)
            for step in unquote(pointer).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError, AttributeError, StopIteration):
            raise ValueError(f"$ref {reference[:80]!r} points at nothing") from None
        return node


def _draft_for(schema: Json, declared: str) -> Any:
    """The draft that it declares, or else the newest by which it is well formed."""
    drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
    if "draft-0" in declared:
        drafts.append(drafts.pop(0))
    problems = []
    for draft in drafts:
        checker = draft(draft.META_SCHEMA, registry=Registry())
        error = next(checker.iter_errors(schema), None)
        if error is None:
            return draft
        problems.append(_describe(best_match([error])))
    raise ValueError(problems[0])


def _describe(error: ValidationError) -> str:
    place = ".".join(str(step) for step in error.absolute_path)
    message = error.message if len(error.message) <= 200 else error.message[:200] + "…"
    return f"{place}: {message}" if place else message


@cache
def _guarded(draft: Any) -> Any:
    def reference(validator: Any, target: str, value: Any, schema: Json) -> Any:
        _running.steps += 1
        if _running.steps > MAX_REFERENCE_STEPS:
            raise _TooComplex
        return draft.VALIDATORS["$ref"](validator, target, value, schema)

    keywords = {
        "$ref": reference,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _running.patterns[pattern](value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: Json, value: Any, schema: Json
) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern, child in patterns.items():
            if _running.patterns[pattern](key):
                yield from validator.descend(value[key], child, path=key)


def _additional_properties(
    validator: Any, child: Any, value: Any, schema: Json
) -> Iterator[ValidationError]:
    patterns = [_running.patterns[pattern] for pattern in schema.get("patternProperties", ())]
    for key in value if isinstance(value, dict) else ():
        if key in schema.get("properties", ()) or any(matches(key) for matches in patterns):
            continue
        if child is False:
            yield ValidationError(f"{key!r} is not an allowed property")
        else:
            yield from validator.descend(value[key], child, path=key)
