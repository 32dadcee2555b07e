"""Health, models and metrics. None of these waits for the worker."""

import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from rkagent_server import __version__
from rkagent_server.chat.metrics import Metrics
from rkagent_server.engine.engine import Engine
from rkagent_server.models.loaded import LoadedModel
from rkagent_server.models.spec import ModelSpec
from rkagent_server.routes.openai.errors import error_reply
from rkagent_server.routes.openai.replies import Health, Model, ModelList
from rkagent_server.values.errors import Unavailable
from rkagent_server.values.text import well_formed


@dataclass(frozen=True)
class StatusRoutes:
    engine: Engine[ModelSpec, LoadedModel]
    spec: ModelSpec
    figures: Metrics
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
        return Response(self.figures.render(), media_type="text/plain; version=0.0.4")

    def _model(self) -> Model:
        name = self.spec.name
        return {"id": name, "object": "model", "created": self.started, "owned_by": "local"}

    def _health(self) -> Health:
        engine = self.engine
        (status, error), loaded = engine.models.state(), engine.models.get(self.spec)
        model = loaded.profile if loaded else None
        return {
            "status": status,
            "ready": status == "ready",
            "busy": engine.busy,
            "queued": engine.queued,
            "cooling": engine.cooling,
            "model": self.spec.name,
            "backend": self.spec.backend,
            "error": None if error is None else well_formed(error),
            "version": __version__,
            "runtime": model.info.runtime if model else None,
            "context": model.info.context if model else None,
            "template": well_formed(model.format.description) if model else None,
            "steering": model.can_splice if model else None,
            "per_request_sampling": model.info.per_request_sampling if model else None,
            "npu_error": loaded.runner.backend.fault if loaded else None,
            "warnings": list(model.info.warnings) if model else [],
        }
