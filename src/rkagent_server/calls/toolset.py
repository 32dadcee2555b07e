"""The tools of one request, and the check that every emitted call passes."""

import copy
import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from rkagent_server.calls.coercion import coerce, types_of
from rkagent_server.calls.literals import read_literal
from rkagent_server.calls.names import closest_name
from rkagent_server.schemas.schema import Schema
from rkagent_server.values.conversation import Json, Tool, ToolCall
from rkagent_server.values.errors import BadRequest

_CACHED_SCHEMA_BYTES = 4096
_MAX_CPU_SECONDS = 5.0  # for checking all the schemas of a request, while other requests wait


@dataclass(frozen=True)
class Draft:
    """A call as the model wrote it, not yet checked."""

    name: str
    arguments: Any
    strays: Json = field(default_factory=dict)  # members written beside the arguments
    positional: tuple[Any, ...] = ()
    mended: bool = False  # its punctuation needed repair


class InvalidCall(ValueError):
    """A call that cannot be passed on. The message is for the model."""


def compile_schema(schema: Json, param: str) -> Schema:
    text = json.dumps(schema)
    try:
        return (_cached_schema if len(text) <= _CACHED_SCHEMA_BYTES else _schema)(text)
    except ValueError as error:
        raise BadRequest(
            f"{param} is not a usable JSON Schema: {error}", param=param, code="invalid_schema"
        ) from None


def _schema(text: str) -> Schema:
    return Schema(json.loads(text), skip_hard_patterns=True)


_cached_schema = lru_cache(maxsize=128)(_schema)


def single_string_parameter(parameters: Json) -> str | None:
    properties = parameters.get("properties") or {}
    if len(properties) != 1:
        return None
    [(name, child)] = properties.items()
    return name if isinstance(child, dict) and child.get("type") == "string" else None


class Toolset:
    def __init__(
        self,
        tools: Sequence[Tool] = (),
        allowed: Collection[str] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """Check the schemas. `allowed` names the tools that may be called now; None is all."""
        self.schemas: dict[str, Schema] = {}
        deadline = time.thread_time() + _MAX_CPU_SECONDS
        for index, tool in enumerate(tools):
            param = f"tools[{index}].function.parameters"
            schema = self.schemas[tool.name] = compile_schema(tool.parameters, param)
            if "object" not in (types_of(schema.resolve(schema.root)) or {"object"}):
                message = f"The parameters of {tool.name} must be a schema of type object."
                raise BadRequest(message, param=param, code="invalid_schema")
            if time.thread_time() > deadline:
                message = "The tools' schemas take too long to check. Offer fewer or simpler ones."
                raise BadRequest(message, param="tools", code="invalid_schema")
        self.callable = [name for name in self.schemas if allowed is None or name in allowed]
        self._aliases = aliases or {}

    def with_none_callable(self) -> "Toolset":
        tools = copy.copy(self)
        tools.callable = []
        return tools

    def resolve(self, written: str) -> str | None:
        """The offered tool that a name stands for."""
        if written not in self.schemas and self._aliases.get(written) in self.schemas:
            return self._aliases[written]
        return closest_name(written, self.schemas)

    def require_callable(self, written: str) -> str:
        name = self.resolve(written)
        if name is not None and name in self.callable:
            return name
        if not self.callable:
            raise InvalidCall("no tool may be called now")
        if name is not None:
            raise InvalidCall(f"only {', '.join(self.callable)} may be called now")
        raise InvalidCall(f"there is no tool named {written[:80]!r}")

    def check(self, draft: Draft) -> ToolCall:
        name = self.require_callable(draft.name)
        schema = self.schemas[name]
        try:
            arguments = _gather(draft, schema.resolve(schema.root).get("properties", {}))
            coerced = coerce(arguments, schema.root, schema)
        except (ValueError, RecursionError) as error:
            raise InvalidCall(f"the arguments of {name} cannot be read: {error}") from None
        # The coerced form comes first: a key in another case and 5.0 for 5 are valid as
        # written, yet break the client's function.
        problem = schema.problem(coerced)
        if problem is None and isinstance(coerced, dict):
            return ToolCall(name, coerced)
        if schema.problem(arguments) is None:
            return ToolCall(name, arguments)
        raise InvalidCall(f"the arguments of {name} are wrong: {problem}")


def _gather(draft: Draft, properties: Json) -> Json:
    arguments = draft.arguments
    if isinstance(arguments, str) and arguments.strip():
        arguments = read_literal(arguments)
    if arguments in (None, "", []):
        arguments = {}
    if not isinstance(arguments, dict):
        raise ValueError("they are not an object")
    misplaced = {key: value for key, value in draft.strays.items() if key in properties}
    if draft.positional:
        if len(draft.positional) > 1 or len(properties) != 1 or arguments:
            raise ValueError("each needs its name")
        misplaced = dict(zip(properties, draft.positional, strict=True))
    return {**misplaced, **arguments}
