"""The server under test. Connections are direct: a proxy's delay would count as the server's."""

import contextlib
import http.client
import json
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from rkagent_server.bench.reply import Reply

MAX_BODY_BYTES = 1 << 20
MAX_ERROR_CHARACTERS = 300


class RequestFailed(Exception):
    """The message names the cause. It may quote the server, so escape it for a terminal."""


class Server:
    def __init__(self, address: str, model: str, api_key: str, timeout: float) -> None:
        """Raise ValueError for an address or a key that cannot be used."""
        try:
            url = urlsplit(address if "://" in address else f"http://{address}")
            port = url.port
        except ValueError as error:
            raise ValueError(f"{address} is not an address: {error}") from None
        if url.username or url.password:
            raise ValueError("an address cannot hold a password: use --api-key")
        if url.scheme not in ("http", "https") or not url.hostname or " " in address:
            raise ValueError(f"{address} is not an address like http://127.0.0.1:8080/v1")
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("the API key has characters that an HTTP header cannot hold")
        self._is_secure = url.scheme == "https"
        self._host, self._port = url.hostname, port or (443 if self._is_secure else 80)
        self._base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", "Cache-Control": "no-cache"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self.url = f"{url.scheme}://{url.netloc}{self._base}"
        self.model = model

    def choose_model(self) -> None:
        """Unless a model was named, take the first that the server lists."""
        if self.model:
            return
        try:
            with self._request("GET", "/models") as (response, _):
                self.model = str(json.loads(response.read(MAX_BODY_BYTES))["data"][0]["id"])
        except (RequestFailed, ValueError, LookupError, TypeError):
            # Not every server has the list, and one that is down fails the next request too.
            self.model = "default"

    def complete(self, request: dict[str, Any]) -> Reply:
        body = request | {
            "model": self.model,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        reply = Reply()
        with self._request("POST", "/chat/completions", body) as (response, sent_at):
            content_type = response.getheader("Content-Type", "")
            if "text/event-stream" not in content_type:
                raise RequestFailed(f"the reply is not a stream, but {content_type or 'untyped'}")
            for data in _events(response):
                reply.ended_at = time.perf_counter() - sent_at
                if data == b"[DONE]":
                    return reply
                _add_event(reply, data)
        if reply.finished_at is None:
            raise RequestFailed("the stream ended before the reply did")
        return reply

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: dict[str, Any] | None = None
    ) -> Iterator[tuple[http.client.HTTPResponse, float]]:
        connect = http.client.HTTPSConnection if self._is_secure else http.client.HTTPConnection
        payload = json.dumps(body).encode() if body else None
        try:
            with contextlib.closing(connect(self._host, self._port, timeout=self._timeout)) as link:
                link.connect()
                sent_at = time.perf_counter()
                link.request(method, self._base + path, payload, self._headers)
                with link.getresponse() as response:
                    if response.status != http.HTTPStatus.OK:
                        cause = _explain(response.read(MAX_BODY_BYTES)) or response.reason
                        raise RequestFailed(f"HTTP {response.status}: {cause}")
                    yield response, sent_at
        except TimeoutError:
            raise RequestFailed(f"silent for {self._timeout:g} s (see --timeout)") from None
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise RequestFailed(getattr(error, "strerror", None) or repr(error)) from None


def _events(response: http.client.HTTPResponse) -> Iterator[bytes]:
    lines: list[bytes] = []
    while line := response.readline(MAX_BODY_BYTES):
        if line.startswith(b"data:"):
            lines.append(line.removeprefix(b"data:").strip())
        elif lines and not line.strip():
            yield b"\n".join(lines)
            lines = []
    if lines:
        yield b"\n".join(lines)


def _add_event(reply: Reply, data: bytes) -> None:
    try:
        chunk = json.loads(data)
        if chunk.get("error"):
            raise RequestFailed(_explain(data))
        reply.add(chunk, reply.ended_at)
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise RequestFailed(f"not a chat completion chunk: {_explain(data)}") from None


def _explain(body: bytes) -> str:
    text = body.decode(errors="replace")
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        error = json.loads(text)["error"]
        text = str(error["message"] if isinstance(error, dict) else error)
    return " ".join(text.split())[:MAX_ERROR_CHARACTERS]
