"""POST /v1/chat/completions and POST /v1/responses."""

from collections.abc import Awaitable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rkagent_server.chat.service import ChatService
from rkagent_server.conversation import Conversation
from rkagent_server.errors import ApiError
from rkagent_server.routes.body import parse_body, read_body
from rkagent_server.routes.chat_encoder import ChatEncoder
from rkagent_server.routes.chat_request import ChatRequest
from rkagent_server.routes.delivery import deliver, error_stream
from rkagent_server.routes.encoding import Encoder
from rkagent_server.routes.errors import error_response
from rkagent_server.routes.responses_encoder import ResponsesEncoder
from rkagent_server.routes.responses_request import ResponsesRequest
from rkagent_server.routes.wire import Defaults

CLIENT_LEFT = 499


@dataclass(frozen=True)
class GenerationRoutes:
    service: ChatService
    defaults: Defaults
    model_name: str

    async def chat(self, request: Request) -> Response:
        return await self._counted("chat", self._chat(request))

    async def responses(self, request: Request) -> Response:
        return await self._counted("responses", self._responses(request))

    async def _chat(self, request: Request) -> Response:
        body = await read_body(request)
        data = await self.service.off_loop(lambda: parse_body(body))
        as_text = self.defaults.calls_as_text
        try:
            wire = await self.service.off_loop(lambda: ChatRequest.read(data))
            conversation = await self.service.off_loop(lambda: wire.conversation(self.defaults))
            usage = bool(wire.stream_options and wire.stream_options.include_usage)
            encoder = ChatEncoder(self.model_name, include_usage=usage, calls_as_text=as_text)
            return await self._reply(request, conversation, encoder, wire.stream)
        except ApiError as error:
            if not (as_text and data.get("stream") is True):
                raise
            # A client that parses the text itself shows errors only from inside the stream.
            encoder = ChatEncoder(self.model_name, include_usage=False, calls_as_text=True)
            return error_stream(encoder, error)

    async def _responses(self, request: Request) -> Response:
        body = await read_body(request)
        wire = await self.service.off_loop(lambda: ResponsesRequest.read(parse_body(body)))
        conversation = await self.service.off_loop(lambda: wire.conversation(self.defaults))
        encoder = ResponsesEncoder(self.model_name, conversation, wire.instructions)
        return await self._reply(request, conversation, encoder, wire.stream)

    async def _reply(
        self, request: Request, conversation: Conversation, encoder: Encoder, stream: bool
    ) -> Response:
        control = ",".join(request.headers.getlist("cache-control")).lower()
        fresh = "no-cache" in control or "no-store" in control
        ticket = await self.service.submit(conversation, may_repeat=not fresh)
        return await deliver(request, ticket, encoder, stream=stream)

    async def _counted(self, route: str, handling: Awaitable[Response]) -> Response:
        try:
            response = await handling
        except ApiError as error:
            response = error_response(error)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        self.service.metrics.requests.labels(route, response.status_code).inc()
        return response
