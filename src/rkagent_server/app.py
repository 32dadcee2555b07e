"""Wiring: from settings to an Engine and the application that serves it."""

import logging
import math
import os
from pathlib import Path

from rkagent_server.chat.metrics import Metrics
from rkagent_server.chat.model import ChatOptions
from rkagent_server.chat.service import ChatService
from rkagent_server.engine.engine import Engine
from rkagent_server.engine.runner import Runner
from rkagent_server.engine.watchdog import Watchdog
from rkagent_server.host import systemd
from rkagent_server.host.thermal import read_temperature
from rkagent_server.routes.access import Access, host_name
from rkagent_server.routes.body import parse_body
from rkagent_server.routes.errors import printable
from rkagent_server.routes.generation import GenerationRoutes
from rkagent_server.routes.openai.chat_request import ChatRequest
from rkagent_server.routes.openai.wire import Defaults
from rkagent_server.routes.status import StatusRoutes
from rkagent_server.routes.table import build_app
from rkagent_server.settings import Settings
from rkagent_server.values.conversation import Conversation
from rkagent_server.values.errors import ApiError
from rkagent_server.values.textfiles import decode_text

logger = logging.getLogger(__name__)

COOLED_BY = 5.0  # °C below the limit, so that the Engine does not stop again after one run


class Daemon:
    def __init__(self, settings: Settings, *, on_loopback: bool) -> None:
        """Raise ValueError for a setting that cannot be used."""
        self._settings = settings
        self.name = model_name(settings.model or "")
        as_text = settings.tool_calls == "text"
        defaults = Defaults(
            settings.sampling, settings.top_k is not None, settings.thinking, as_text
        )
        access = _access(settings, on_loopback)
        self._preload = _read_preload(settings.preload, defaults) if settings.preload else None
        self.engine = Engine(
            self._load,
            max_queue=settings.max_queue,
            stall_timeout=settings.stall_timeout,
            too_hot=self._too_hot,
            on_status=self._announce,
        )
        options = ChatOptions(
            sampling=settings.sampling,
            trim=settings.overflow == "trim" or (settings.overflow is None and as_text),
            thinking_budget=settings.thinking_budget,
            tool_system_text=settings.tool_system_prompt,
            aliases=settings.alias,
            calls_as_text=as_text,
            bad_outputs=settings.bad_outputs,
        )
        self._service = ChatService(self.engine, options, self._metrics(), settings.repeat_cache)
        self.app = build_app(
            GenerationRoutes(self._service, defaults, self.name),
            StatusRoutes(self._service, self.name, "rkllm" if settings.uses_npu else "cpu"),
            access,
        )

    def _load(self, watchdog: Watchdog) -> Runner:
        # Imported here, on the worker thread, so that the port answers before they are.
        import rkagent_server.chat.job  # noqa: F401
        from rkagent_server.models.loading import Loader

        runner, self._service.model = Loader(self._settings, watchdog).load()
        if self._preload is not None:
            try:
                runner.preload(self._service.plan(self._preload).first.prompt)
            except ApiError as error:
                logger.warning("--preload had no effect: %s", error)
        return runner

    def _too_hot(self) -> bool:
        limit = self._settings.cool_above
        temperature = read_temperature(self._settings.host_root) if limit else None
        if limit is None or temperature is None:
            return False
        return temperature > (limit - COOLED_BY if self.engine.cooling else limit)

    def _announce(self, engine: Engine) -> None:
        if engine.status == "failed":
            systemd.notify(f"STATUS=Failed to load {self.name}: {engine.error}")
            return
        line = "Waiting for the chip to cool" if engine.cooling else f"Ready: serving {self.name}"
        logger.info("%s", line)
        systemd.notify(f"STATUS={line}")

    def _metrics(self) -> Metrics:
        def temperature() -> float:
            degrees = read_temperature(self._settings.host_root)
            return math.nan if degrees is None else degrees

        metrics, engine = Metrics(), self.engine
        metrics.gauge("ready", "1 once the model is ready", lambda: engine.status == "ready")
        metrics.gauge("busy", "1 while a request has the model", lambda: engine.busy)
        metrics.gauge("queued_requests", "Requests that are waiting", lambda: engine.queued)
        metrics.gauge("cooling", "1 while runs wait for the chip to cool", lambda: engine.cooling)
        metrics.gauge("temperature_celsius", "The NPU's or the SoC's; NaN if unknown", temperature)
        return metrics


def model_name(model: str) -> str:
    """Known before the load, so that it is the same in every reply."""
    name = os.path.basename(os.path.abspath(model.removeprefix("hf:")))  # noqa: PTH100, PTH119
    return printable(name.removesuffix(".rkllm").removesuffix(".gguf"))


def _access(settings: Settings, on_loopback: bool) -> Access:
    key = _api_key(settings)
    if key is None and not on_loopback and not settings.allow_unauthenticated:
        raise ValueError(
            "listening beyond loopback needs --api-key or --api-key-file, or "
            "--allow-unauthenticated if anyone on the network may use the model"
        )
    hosts = {host_name(host) for host in settings.allowed_host}
    origins = [origin.rstrip("/").lower() for origin in settings.cors_origin]
    if odd := next((o for o in origins if "://" not in o and o not in ("*", "null")), None):
        raise ValueError(f"--cors-origin {odd} needs its scheme, as in http://{odd}")
    return Access(key, on_loopback, hosts, origins)


def _api_key(settings: Settings) -> str | None:
    key, origin = settings.api_key, "--api-key"
    if key is None and (path := settings.api_key_file or systemd.credential("api-key")):
        try:
            key, origin = decode_text(path.read_bytes()), f"the API key file {path}"
        except (OSError, ValueError) as error:
            raise ValueError(f"the API key file {path} cannot be read: {error}") from None
    if key is not None and not (key.strip() and key.strip().isprintable()):
        raise ValueError(f"{origin} must be one line, and not an empty one")
    return key and key.strip()


def _read_preload(path: Path, defaults: Defaults) -> Conversation:
    try:
        return ChatRequest.read(parse_body(path.read_bytes())).conversation(defaults)
    except (OSError, ApiError) as error:
        raise ValueError(f"--preload {path}: {error}") from None
