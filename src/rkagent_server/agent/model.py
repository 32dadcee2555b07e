"""A streaming client of any OpenAI-compatible server."""

import asyncio
import ipaddress
import json
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import httpx

from rkagent_server.agent.events import Event, LimitReached, Unavailable, Waiting
from rkagent_server.agent.settings import Settings
from rkagent_server.agent.stream import Reply, read_stream, reported
from rkagent_server.values.conversation import Json, Message

_POLL_SECONDS = 0.5
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class Health:
    status: str  # ready, loading, failed or absent
    model: str = ""
    context: int | None = None
    busy: bool = False
    error: str = ""


class Model:
    def __init__(self, base_url: str, api_key: str = "", name: str = "") -> None:
        url = _parse_url(base_url)
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("RKAGENT_API_KEY holds a character that a header cannot carry")
        self._base = str(url).rstrip("/") + ("/v1" if url.path == "/" else "")
        self._shown = str(url.copy_with(userinfo=b""))
        self._name = name
        local = _is_loopback(url.host)
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            trust_env=not local,  # a proxy variable must never carry a local conversation away
            # With no TLS in use, a context that trusts nobody saves loading the certificates.
            verify=url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=_PROBE_SECONDS,
            # A kept connection that the server closes as we write would lose a request.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def health(self) -> Health:
        try:
            report = await self._get(self._base.removesuffix("/v1") + "/healthz")
            if report.get("status") not in ("ready", "loading", "failed"):
                return Health("ready", self._name or await self._first_model())
        except httpx.HTTPError as error:
            return Health("absent", error=self._absent(error))
        context = report.get("context")
        return Health(
            report["status"],
            self._name or str(report.get("model") or ""),
            context if isinstance(context, int) and context > 0 else None,
            bool(report.get("busy")),
            str(report.get("error") or ""),
        )

    async def wait_until_ready(self, show: Callable[[Event], None]) -> Health:
        if (health := await self.health()).status == "loading":
            show(Waiting("load"))
        while health.status == "loading":
            await asyncio.sleep(_POLL_SECONDS)
            health = await self.health()
        if health.status == "absent":
            raise Unavailable("absent", health.error)
        if health.status == "failed":
            raise Unavailable("load_failed", f"The model failed to load: {health.error}")
        return health

    async def complete(
        self, body: Json, silence: float, reply: Reply, show: Callable[[Event], None]
    ) -> None:
        """Fill in `reply` as it streams, so that what came is kept if this is cut short."""
        url = f"{self._base}/chat/completions"
        try:
            while True:
                show(Waiting("model"))
                async with self._http.stream("POST", url, json=body, timeout=silence) as response:
                    if response.is_success:
                        return await read_stream(response.aiter_bytes(), reply, show)
                    await response.aread()
                if (delay := _retry_delay(response)) is None:
                    raise _refusal(response)
                show(Waiting("queue"))
                await asyncio.sleep(delay)
        except httpx.ReadTimeout:
            raise LimitReached("silence", f"The model was silent for {silence:g} s.") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unavailable("absent", self._absent(error)) from None
        except httpx.HTTPError as error:
            raise Unavailable("server_error", f"The reply broke off: {error}") from None

    async def _get(self, url: str) -> Json:
        try:
            value = (await self._http.get(url)).json()
        except (ValueError, httpx.ReadTimeout):  # some servers answer nothing else while they run
            return {}
        return value if isinstance(value, dict) else {}

    async def _first_model(self) -> str:
        match await self._get(f"{self._base}/models"):
            case {"data": [{"id": str(name)}, *_]}:
                return name
        return ""

    def _absent(self, error: httpx.HTTPError) -> str:
        return (
            f"No server answers at {self._shown} ({str(error) or type(error).__name__}). Start it "
            "with `make run`, `rkagent-server --model MODEL` or `systemctl start rkagent-server`, "
            "or give its address with --base-url."
        )


def request_body(
    model: str, messages: Sequence[Message], tools: Sequence[Json], settings: Settings
) -> Json:
    body: Json = {
        "model": model or "default",
        "messages": [_wire_message(message) for message in messages],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "max_tokens": settings.max_tokens,
    }
    if tools:
        body["tools"] = list(tools)
        if settings.first_call_only:
            body["parallel_tool_calls"] = False
    if settings.think:
        body["chat_template_kwargs"] = {"enable_thinking": True}
    return body


def _wire_message(message: Message) -> Json:
    wire: Json = {"role": message.role, "content": message.content}
    if message.calls:
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": json.dumps(call.arguments, ensure_ascii=False),
                },
            }
            for call in message.calls
        ]
    if message.call_id:
        wire["tool_call_id"] = message.call_id
    return wire


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ValueError(f"--base-url {text}: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ValueError(f"--base-url {text}: expected an address like http://127.0.0.1:8080/v1")
    return url


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _retry_delay(response: httpx.Response) -> float | None:
    """A full queue is worth waiting for. The request's own time limit ends the wait."""
    header = response.headers.get("retry-after", "")
    if response.status_code not in (429, 503) or response.headers.get("x-should-retry") == "false":
        return None
    if header.isdecimal():
        return min(max(int(header), 0.1), 10)
    return 1 if "loading" in response.text.lower() else None  # llama-server sends no header


def _refusal(response: httpx.Response) -> Exception:
    if response.status_code == 401:
        return Unavailable("api_key", "The server wants a valid API key: set RKAGENT_API_KEY.")
    try:
        return reported(response.json()["error"], f"HTTP {response.status_code}")
    except (ValueError, TypeError, KeyError):
        return reported(response.text, f"HTTP {response.status_code}")
