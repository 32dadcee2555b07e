"""POST /v1/chat/completions and POST /v1/responses."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from rkagent_server.chat.service import ChatService
from rkagent_server.routes.body import BodyReader, parse_body
from rkagent_server.routes.delivery import deliver, error_stream
from rkagent_server.routes.encoding import Encoder
from rkagent_server.routes.errors import error_response
from rkagent_server.routes.openai.chat_encoder import ChatEncoder
from rkagent_server.routes.openai.chat_request import ChatRequest
from rkagent_server.routes.openai.responses_encoder import ResponsesEncoder
from rkagent_server.routes.openai.responses_request import ResponsesRequest
from rkagent_server.routes.openai.wire import Defaults
from rkagent_server.values.conversation import Conversation, Json
from rkagent_server.values.errors import ApiError

CLIENT_LEFT = 499


@dataclass(frozen=True)
class _Asked:
    conversation: Conversation
    encoder: Encoder
    stream: bool


class GenerationRoutes:
    def __init__(self, service: ChatService, defaults: Defaults, model_name: str) -> None:
        self.service, self._defaults, self._model_name = service, defaults, model_name
        self._bodies = BodyReader()

    async def chat(self, request: Request) -> Response:
        return await self._counted("chat", self._chat(request))

    async def responses(self, request: Request) -> Response:
        return await self._counted("responses", self._reply(request, self._read_responses))

    async def _chat(self, request: Request) -> Response:
        as_text, streamed = self._defaults.calls_as_text, False

        def read(data: Json) -> _Asked:
            nonlocal streamed
            streamed = data.get("stream") is True
            wire = ChatRequest.read(data)
            usage = bool(wire.stream_options and wire.stream_options.include_usage)
            encoder = ChatEncoder(self._model_name, include_usage=usage, calls_as_text=as_text)
            return _Asked(wire.conversation(self._defaults), encoder, wire.stream)

        try:
            return await self._reply(request, read)
        except ApiError as error:
            if not (as_text and streamed):
                raise
            # A client that parses the text itself shows errors only from inside the stream.
            encoder = ChatEncoder(self._model_name, include_usage=False, calls_as_text=True)
            return error_stream(encoder, error)

    def _read_responses(self, data: Json) -> _Asked:
        wire = ResponsesRequest.read(data)
        conversation = wire.conversation(self._defaults)
        encoder = ResponsesEncoder(self._model_name, conversation, wire.instructions)
        return _Asked(conversation, encoder, wire.stream)

    async def _reply(self, request: Request, read: Callable[[Json], _Asked]) -> Response:
        control = ",".join(request.headers.getlist("cache-control")).lower()
        fresh = "no-cache" in control or "no-store" in control
        async with self._bodies.read(request) as body:
            asked = await self.service.off_loop(lambda: read(parse_body(body)))
            ticket = await self.service.submit(asked.conversation, may_repeat=not fresh)
        return await deliver(request, ticket, asked.encoder, stream=asked.stream)

    async def _counted(self, route: str, handling: Awaitable[Response]) -> Response:
        try:
            response = await handling
        except ApiError as error:
            response = error_response(error)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        self.service.metrics.requests.labels(route, response.status_code).inc()
        return response
