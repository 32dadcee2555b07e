"""Text as people save it: UTF-8, or UTF-16 and UTF-32 from Windows tools."""

import json
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any


def decode_text(data: bytes) -> str:
    """Raise ValueError with a message that names the cause."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"not valid {encoding.upper()} at byte {error.start}. It may be in GBK or another "
            "legacy encoding: save it as UTF-8"
        ) from None


def read_text(path: Path) -> str:
    """Raise ValueError with a message that names the file and the cause."""
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    """Raise ValueError with a message that names the file and the cause."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path}: {error}{_toml_hint(text, str(error))}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _toml_hint(text: str, message: str) -> str:
    """An input method or a web page gives characters that only look like TOML's."""
    place = re.search(r"line (\d+), column (\d+)", message)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found.isascii():
        return ""
    return f", which is a {unicodedata.name(found, ascii(found))}: use plain ASCII there"
