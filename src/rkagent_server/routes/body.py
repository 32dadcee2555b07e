"""From bytes to checked JSON, with the cause named when that fails."""

import json
import math
from typing import Any, NoReturn

from starlette.requests import Request

from rkagent_server import limits
from rkagent_server.conversation import Json
from rkagent_server.errors import BadRequest
from rkagent_server.textfiles import decode_text

_TOO_DEEP = f"it is nested more than {limits.JSON_DEPTH} levels deep"


class TooLarge(BadRequest):
    status = 413
    code = "request_too_large"

    def __init__(self) -> None:
        super().__init__(f"The request body is larger than {limits.BODY_BYTES // 2**20} MiB.")


async def read_body(request: Request) -> bytes:
    """Content-Type is ignored: `curl -d` sends a form's."""
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise TooLarge
    if request.headers.get("content-encoding", "identity") != "identity":
        raise BadRequest("Content-Encoding is not supported: send the body uncompressed.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.BODY_BYTES:
            raise TooLarge
    return bytes(body)


def parse_body(body: bytes) -> Json:
    try:
        value = parse_json(decode_text(body))
    except ValueError as error:
        raise BadRequest(f"The body cannot be read: {error}.", code="invalid_json") from None
    if not isinstance(value, dict):
        raise BadRequest("The body must be a JSON object.", code="invalid_json")
    return value


def parse_json(text: str) -> Any:
    """Raise ValueError. What is returned can be walked recursively, and encoded again."""
    try:
        # The hook runs Python code, which lets other threads have the GIL during a long parse.
        value = json.loads(text, parse_constant=_refuse_constant, object_hook=lambda o: o)
    except json.JSONDecodeError as error:
        raise ValueError(_explain(text, error)) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check(value, limits.JSON_DEPTH)
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _check(value: Any, depth_left: int) -> None:
    if isinstance(value, dict | list):
        if depth_left == 0:
            raise ValueError(_TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, depth_left - 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number in it is too large")
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"it holds the lone surrogate \\u{ord(value[error.start]):04x}, which is half of "
                "a character. Was a string cut in the middle of an emoji?"
            ) from None


def _explain(text: str, error: json.JSONDecodeError) -> str:
    start = text.strip()
    if not start:
        return "it is empty"
    where = f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    if text[error.pos : error.pos + 1] in tuple("“”‘’，："):
        return f"{where}. JSON needs plain quotation marks and punctuation, not {text[error.pos]}"
    if start.startswith("'") or (start.startswith("{") and '"' not in start):
        return (
            f"{where}. Its double quotes are missing or wrapped in single ones, as happens in "
            "cmd.exe and PowerShell. Put the JSON in a file, and send it with --data-binary @FILE"
        )
    return where
