"""The model behind any OpenAI-compatible server."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from rkagent_server.agent.events import Event, Halt, LimitReached, Unavailable, Waiting
from rkagent_server.agent.model import Health, Reply
from rkagent_server.agent.stream import read_stream, reported
from rkagent_server.client import http
from rkagent_server.client.addresses import authority, parse_url, proxy_for
from rkagent_server.client.bodies import first_model, parse_object
from rkagent_server.values.conversation import Json

_PROBE_SECONDS = 5


class LiveModel:
    def __init__(self, base_url: str, api_key: str = "", name: str = "") -> None:
        try:
            url = self._url = parse_url(base_url)
        except ValueError as error:
            raise ValueError(f"--base-url {error}") from None
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("RKAGENT_API_KEY holds a character that a header cannot carry")
        self._base = url.path.rstrip("/") or "/v1"
        self._name = name
        self._headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._proxy = proxy_for(url)

    async def health(self) -> Health:
        try:
            report = await self._get(self._base.removesuffix("/v1") + "/healthz")
            if report.get("status") not in ("ready", "loading", "failed"):
                name = self._name or first_model(await self._get(f"{self._base}/models"))
                return Health("ready", name)
        except http.RequestFailed as error:
            return Health("absent", error=self._absent(error))
        context = report.get("context")
        return Health(
            report["status"],
            self._name or str(report.get("model") or ""),
            context if isinstance(context, int) and context > 0 else None,
            bool(report.get("busy")),
            str(report.get("error") or ""),
        )

    async def complete(
        self, body: Json, silence: float, reply: Reply, show: Callable[[Event], None]
    ) -> None:
        path = f"{self._base}/chat/completions"
        try:
            while True:
                show(Waiting("model"))
                async with self._request(path, silence, body) as response:
                    if response.status < 300:
                        return await read_stream(response.chunks(), reply, show)
                    text = (await response.read()).decode(errors="replace")
                if (delay := _retry_delay(response, text)) is None:
                    raise _refusal(response.status, text)
                show(Waiting("queue"))
                await asyncio.sleep(delay)
        except http.Silent:
            raise LimitReached("silence", f"The model was silent for {silence:g} s.") from None
        except http.Unreachable as error:
            raise Unavailable("absent", self._absent(error)) from None
        except http.RequestFailed as error:
            raise Unavailable("server_error", f"The reply broke off: {error}") from None

    def _request(
        self, path: str, silence: float, body: Json | None = None
    ) -> AbstractAsyncContextManager[http.Response]:
        url = self._url._replace(path=path)
        return http.request(url, silence, self._headers, body, self._proxy)

    async def _get(self, path: str) -> Json:
        try:
            async with self._request(path, _PROBE_SECONDS) as response:
                return parse_object(await response.read()) or {}
        except http.Silent:  # some servers answer nothing else while they run
            return {}

    def _absent(self, error: http.RequestFailed) -> str:
        shown = self._url._replace(netloc=authority(self._url)).geturl()
        return (
            f"No server answers at {shown} ({error}). Start it "
            "with `make run`, `rkagent-server --model MODEL` or `systemctl start rkagent-server`, "
            "or give its address with --base-url."
        )


def _retry_delay(response: http.Response, text: str) -> float | None:
    """A full queue is worth waiting for. The request's own time limit ends the wait."""
    header = response.headers.get("retry-after", "")
    if response.status not in (429, 503) or response.headers.get("x-should-retry") == "false":
        return None
    if header.isdecimal():
        return min(max(int(header), 0.1), 10)
    return 1 if "loading" in text.lower() else None  # llama-server sends no header


def _refusal(status: int, text: str) -> Halt:
    if status == 401:
        return Unavailable("api_key", "The server wants a valid API key: set RKAGENT_API_KEY.")
    return reported((parse_object(text) or {}).get("error", text), f"HTTP {status}")
