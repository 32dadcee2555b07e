"""Health, models and metrics. None of these waits for the worker."""

import time
from dataclasses import dataclass, field
from typing import Literal

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from rkagent_server import __version__
from rkagent_server.chat.service import ChatService
from rkagent_server.routes.errors import error_reply, printable
from rkagent_server.routes.openai.replies import Health, Model, ModelList
from rkagent_server.values.errors import Unavailable


@dataclass(frozen=True)
class StatusRoutes:
    service: ChatService
    model_name: str
    backend: Literal["rkllm", "cpu"]
    started: int = field(default_factory=lambda: int(time.time()))

    async def health(self, request: Request) -> Response:
        return JSONResponse(self._health())

    async def ready(self, request: Request) -> Response:
        health = self._health()
        if health["ready"]:
            return JSONResponse(health)
        if health["error"] is not None:
            error = Unavailable(health["error"], code="model_load_failed")
        else:
            error = Unavailable("The model is loading.", code="model_loading")
        return JSONResponse({**health, **error_reply(error)}, error.status, {"Retry-After": "2"})

    async def models(self, request: Request) -> Response:
        listing: ModelList = {"object": "list", "data": [self._model()]}
        return JSONResponse(listing)

    async def model(self, request: Request) -> Response:
        """Any name gets the loaded model, as it does in a chat request."""
        return JSONResponse(self._model())

    async def metrics(self, request: Request) -> Response:
        return Response(self.service.metrics.render(), media_type="text/plain; version=0.0.4")

    def _model(self) -> Model:
        return {
            "id": self.model_name,
            "object": "model",
            "created": self.started,
            "owned_by": "local",
        }

    def _health(self) -> Health:
        engine = self.service.engine
        status = engine.status
        model = self.service.model if status == "ready" else None
        return {
            "status": status,
            "ready": status == "ready",
            "busy": engine.busy,
            "queued": engine.queued,
            "cooling": engine.cooling,
            "model": self.model_name,
            "backend": self.backend,
            "error": printable(engine.error or "") if status == "failed" else None,
            "version": __version__,
            "runtime": model.info.runtime if model else None,
            "context": model.info.context if model else None,
            "template": printable(model.format.description) if model else None,
            "steering": model.steering if model else None,
            "per_request_sampling": model.info.per_request_sampling if model else None,
        }
