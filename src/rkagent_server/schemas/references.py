"""Find what a `$ref` points at, inside its own schema. Nothing is ever fetched."""

from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from rkagent_server.values.conversation import Json


def look_up(root: Json, reference: str) -> Any:
    """The part of `root` that `reference` names. A ValueError says why there is none."""
    document, _, fragment = reference.partition("#")
    if document and document != root.get("$id"):
        raise ValueError(f"$ref {reference[:80]!r} is outside the schema, and is never fetched")
    try:
        if fragment and not fragment.startswith("/"):
            return next(d for d in root["$defs"].values() if d.get("$anchor") == fragment)
        # Opaque, because the schema is not checked yet, and a nested "$id" must not move the root.
        return Registry().resolver_with_root(Resource.opaque(root)).lookup(f"#{fragment}").contents
    except (Unresolvable, LookupError, TypeError, ValueError, AttributeError, StopIteration):
        raise ValueError(f"$ref {reference[:80]!r} points at nothing") from None
