"""The routes and their middleware, as one ASGI application."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from rkagent_server.routes.access import Access, RefuseForeignPages, RequireKey
from rkagent_server.routes.delivery import TRIMMED_HEADER
from rkagent_server.routes.errors import on_exception
from rkagent_server.routes.generation import GenerationRoutes
from rkagent_server.routes.openai import openapi
from rkagent_server.routes.status import StatusRoutes


class _PlainPaths:
    """Base URLs come with and without /v1 and a closing slash, and a redirect loses a POST."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        steps = [step for step in scope["path"].split("/") if step]
        path = "/" + "/".join(steps[1:] if steps[:1] == ["v1"] else steps)
        await self._app({**scope, "path": path}, receive, send)


def build_app(generation: GenerationRoutes, status: StatusRoutes, access: Access) -> Starlette:
    async def describe(request: Request) -> Response:
        return JSONResponse(await generation.service.off_loop(openapi.document))

    middleware = [Middleware(_PlainPaths), Middleware(RefuseForeignPages, access)]
    if access.origins:
        middleware.append(
            Middleware(
                CORSMiddleware,
                allow_origins=list(access.origins),
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=[TRIMMED_HEADER, "Retry-After", "x-should-retry"],
            )
        )
    if access.key is not None:
        middleware.append(Middleware(RequireKey, access.key))
    app = Starlette(
        routes=[
            Route("/chat/completions", generation.chat, methods=["POST"]),
            Route("/responses", generation.responses, methods=["POST"]),
            Route("/", status.health),
            Route("/healthz", status.health),
            Route("/readyz", status.ready),
            Route("/models", status.models),
            Route("/models/{id:path}", status.model),
            Route("/metrics", status.metrics),
            Route("/openapi.json", describe),
        ],
        middleware=middleware,
        exception_handlers={HTTPException: on_exception, Exception: on_exception},
    )
    app.router.redirect_slashes = False
    return app
