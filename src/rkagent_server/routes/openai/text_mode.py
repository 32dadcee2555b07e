"""`--tool-calls text`: chat for a client that finds calls in the reply's text by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from starlette.responses import Response

from rkagent_server.calls.styles import call_json
from rkagent_server.routes.openai.chat_encoder import ChatEncoder
from rkagent_server.routes.protocol import Asked, Encoder, Endpoint
from rkagent_server.values.conversation import Json
from rkagent_server.values.errors import ApiError
from rkagent_server.values.events import Call, Event, Finish, Text


def in_text_mode(chat: Endpoint) -> Endpoint:
    def read(data: Json) -> Asked:
        # Such a client runs only the first call.
        if data.get("parallel_tool_calls") is None:
            data = {**data, "parallel_tool_calls": False}
        asked = chat.read(data)
        return replace(asked, encoder=_CallsAsText(asked.encoder))

    def refuse(error: ApiError, streamed: bool) -> Response:
        if not streamed:
            return chat.refuse(error, streamed)
        # It shows errors only from inside the stream.
        return Response(b"".join(ChatEncoder.fail(error)), media_type=ChatEncoder.media_type)

    return replace(chat, read=read, refuse=refuse)


class _CallsAsText:
    def __init__(self, inner: Encoder) -> None:
        self._inner, self.media_type = inner, inner.media_type
        self.start, self.keep_alive, self.fail = inner.start, inner.keep_alive, inner.fail

    def encode(self, event: Event) -> Iterator[bytes]:
        return self._inner.encode(_as_text(event))

    def fold(self, events: list[Event]) -> Mapping[str, Any]:
        return self._inner.fold([_as_text(event) for event in events])


def _as_text(event: Event) -> Event:
    if isinstance(event, Call):
        # With "<" escaped, no value can close the tag or open another.
        written = call_json(event.call).replace("<", "\\u003c")
        return Text(f"<tool_call>{written}</tool_call>")
    if isinstance(event, Finish) and event.reason == "tool_calls":
        return Finish("stop", event.usage)
    return event
