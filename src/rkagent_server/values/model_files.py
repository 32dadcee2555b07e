"""Read the text and JSON files that come with a model. Any failure is a LoadError."""

import json
from pathlib import Path

from rkagent_server.values import textfiles
from rkagent_server.values.conversation import Json
from rkagent_server.values.errors import LoadError


def read_text(path: Path) -> str:
    try:
        return textfiles.read_text(path)
    except ValueError as error:
        raise LoadError(str(error)) from None


def read_json(path: Path, *, optional: bool = False) -> Json:
    if optional and not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except ValueError as error:
        raise LoadError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise LoadError(f"{path} must hold a JSON object.")
    return value
