"""What a server sends back: a JSON object, or a stream of server-sent events."""

import json
from collections.abc import AsyncIterator

from rkagent_server.values.conversation import Json

DONE = b"[DONE]"


def parse_object(text: str | bytes) -> Json | None:
    """The JSON object in `text`, or None if it holds anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def first_model(listing: Json | None) -> str:
    """The first name in an answer from /v1/models, or nothing."""
    match listing:
        case {"data": [{"id": str(name) | int(name)}, *_]}:
            return str(name)
    return ""


async def events(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each event. Bytes are split, since text also breaks at U+2028 in a string."""
    pending = data = b""
    async for chunk in body:
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data = (data + b"\n" + line.removeprefix(b"data:")).strip()
            if data and (not line.strip() or _is_whole(data)):
                yield data
                data = b""
    if _is_whole(data := (data + pending.removeprefix(b"data:")).strip()):
        yield data


def _is_whole(data: bytes) -> bool:
    """Whether an event can do without its blank line, which some servers leave out."""
    return data == DONE or parse_object(data) is not None
