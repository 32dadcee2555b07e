"""POST /v1/chat/completions."""

from rkagent_server.models.catalog import Catalog
from rkagent_server.routes.openai.chat_encoder import ChatEncoder
from rkagent_server.routes.openai.chat_request import ChatRequest
from rkagent_server.routes.openai.errors import error_response
from rkagent_server.routes.protocol import Asked, Endpoint
from rkagent_server.routes.wire import Defaults
from rkagent_server.values.conversation import Json


def chat_endpoint(catalog: Catalog, defaults: Defaults) -> Endpoint:
    def read(data: Json) -> Asked:
        wire = ChatRequest.read(data)
        model = catalog.find(wire.model)
        usage = bool(wire.stream_options and wire.stream_options.include_usage)
        return Asked(
            model, wire.conversation(defaults), ChatEncoder(model.name, usage), wire.stream
        )

    return Endpoint("/chat/completions", "chat", read, lambda error, _: error_response(error))
