"""Text as people save it: UTF-8, or UTF-16 and UTF-32 from Windows tools."""

import json
import tomllib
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


def read_toml(path: Path) -> dict[str, Any]:
    """Raise ValueError with a message that names the file and the cause."""
    try:
        return tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
