"""JSON Schema from a stranger: nothing is fetched, and no schema can hang the process."""

import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, validators
from jsonschema.exceptions import ValidationError, best_match
from referencing import Registry

from rkagent_server.schemas.keywords import CHILDREN, MAPS
from rkagent_server.schemas.patterns import compile_pattern
from rkagent_server.schemas.references import look_up
from rkagent_server.values.conversation import Json

MAX_PATTERNS = 32
MAX_SUBSCHEMAS = 2000
MAX_CPU_SECONDS = 0.5  # for one value: nested anyOf and $ref can multiply the work without end

_MAPS = {*MAPS, "dependencies"}
_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
# A nested "$schema" would make jsonschema switch to its stock validator, and so to `re`.
_DROPPED = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions"}

_running = threading.local()


class _TooComplex(Exception):
    pass


_UNCHECKABLE = (_TooComplex, RecursionError, OverflowError, ValueError)


class Schema:
    """A checked copy of a schema, in which every `$ref` is `#/definitions/N`."""

    def __init__(self, schema: Json, *, skip_hard_patterns: bool = False) -> None:
        """Copy and check `schema`. A broken one is a ValueError that names the cause.

        So is a valid pattern that RE2 cannot run, unless it may be left unchecked.
        """
        self._may_skip_patterns = skip_hard_patterns
        self._skips_patterns = False
        self._original = schema
        self._targets: dict[str, str] = {}
        self._patterns: set[str] = set()
        self._nodes = 0
        self._keywords: set[str] = set()
        self.root: Json = self._copy_all()
        if {"patternProperties", "unevaluatedProperties"} <= self._keywords:
            raise ValueError("patternProperties cannot be combined with unevaluatedProperties")
        draft = _draft_for(self.root, str(schema.get("$schema")))
        self._validator = _guarded(draft)(self.root, registry=Registry())
        try:
            self._errors({}, self._validator)
        except (_TooComplex, RecursionError):
            raise ValueError("its references loop, or multiply without end") from None

    def problem(self, value: object) -> str | None:
        """Say in a few words why `value` is invalid, or None when it is valid."""
        try:
            error = best_match(self._errors(value, self._validator))
        except _UNCHECKABLE:
            return "the value is too complex to check"
        return None if error is None else _describe(error)

    def allows(self, value: object, node: object) -> bool:
        """Whether `value` is valid against one node of `root`."""
        try:
            return not self._errors(value, self._validator.evolve(schema=node))
        except _UNCHECKABLE:
            return False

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

    def _errors(self, value: object, validator: Any) -> list[ValidationError]:
        _running.deadline = time.thread_time() + MAX_CPU_SECONDS
        _running.skipped_patterns_match = True
        errors = list(validator.iter_errors(value))
        # Under `not`, `oneOf` or `if`, it is a match that would refuse the value.
        _running.skipped_patterns_match = False
        return [] if errors and self._skips_patterns and validator.is_valid(value) else errors

    def _copy_all(self) -> Json:
        root: Json = self._copy(self._original)
        definitions: Json = {}
        while pending := list(self._targets.items())[len(definitions) :]:
            for reference, key in pending:
                definitions[key] = self._copy(look_up(self._original, reference))
        return {**root, "definitions": definitions} if definitions else root

    def _copy(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._copy(item) for item in node]
        self._nodes += 1
        if self._nodes > MAX_SUBSCHEMAS:
            raise ValueError(f"it has more than {MAX_SUBSCHEMAS} subschemas")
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
                copy[keyword] = self._copy(value) if keyword in CHILDREN else value
        _require_name_lists(copy)
        _update_bounds(copy)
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
            self._patterns.add(pattern)
            if compile_pattern(pattern) is None:
                if not self._may_skip_patterns:
                    raise ValueError(f"the pattern {pattern[:80]!r} cannot be run in linear time")
                self._skips_patterns = True


def _require_name_lists(node: Json) -> None:
    """Refuse lists of names that hold anything else. The metaschema would take quadratic time."""
    lists = [("required", node.get("required")), ("type", node.get("type"))]
    for keyword in ("dependencies", "dependentRequired"):
        if isinstance(node.get(keyword), dict):
            lists += [(keyword, names) for names in node[keyword].values()]
    for keyword, names in lists:
        if isinstance(names, list) and not all(isinstance(name, str) for name in names):
            raise ValueError(f"{keyword} must list strings")


def _update_bounds(node: Json) -> None:
    """Rewrite an exclusive bound that draft 4 or OpenAPI 3.0 gives as a flag beside the bound."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)


def _draft_for(schema: Json, declared: str) -> Any:
    """The draft that it declares, or else the newest by which it is well formed."""
    drafts: list[Any] = [Draft202012Validator, Draft7Validator]
    if "draft-0" in declared:
        drafts.reverse()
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
    def in_time(check: Callable[..., Any]) -> Callable[..., Any]:
        def timed_check(*arguments: Any) -> Any:
            if time.thread_time() > _running.deadline:
                raise _TooComplex
            return check(*arguments)

        return timed_check

    checks = {
        **draft.VALIDATORS,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    timed = {keyword: in_time(check) for keyword, check in checks.items()}
    return validators.extend(draft, timed)  # type: ignore[no-untyped-call]


def _multiple_of(validator: Any, step: Any, value: Any, schema: Json) -> Iterator[ValidationError]:
    # In decimal, as both were written: in binary, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _matches(pattern: str, text: str, *, if_skipped: bool) -> bool:
    search = compile_pattern(pattern)
    return if_skipped if search is None else search(text)


def _pattern(validator: Any, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    assumed = _running.skipped_patterns_match
    if isinstance(value, str) and not _matches(pattern, value, if_skipped=assumed):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: Json, value: Any, schema: Json
) -> Iterator[ValidationError]:
    for key in value if isinstance(value, dict) else ():
        for pattern, child in patterns.items():
            if _matches(pattern, key, if_skipped=False):
                yield from validator.descend(value[key], child, path=key)


def _additional_properties(
    validator: Any, child: Any, value: Any, schema: Json
) -> Iterator[ValidationError]:
    patterns = schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        listed = key in schema.get("properties", ())
        if listed or any(_matches(pattern, key, if_skipped=True) for pattern in patterns):
            continue
        if child is False:
            yield ValidationError(f"{key!r} is not an allowed property")
        else:
            yield from validator.descend(value[key], child, path=key)
