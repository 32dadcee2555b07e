"""/v1/completions: its request, and its events as a text completion or as chunks."""

import time
from collections.abc import Iterator
from typing import Any

from rkagent_server.routes import wire
from rkagent_server.routes.encoding import SSE, new_id, sse
from rkagent_server.routes.openai.chat_encoder import DONE, ChatEncoder, timings, token_counts
from rkagent_server.routes.openai.parameters import Choices, StreamOptions
from rkagent_server.routes.openai.replies import TextCompletion
from rkagent_server.routes.wire import unsupported
from rkagent_server.values.conversation import Completion
from rkagent_server.values.errors import ApiError
from rkagent_server.values.events import Event, Finish, FinishReason, Text


class CompletionRequest(wire.Sampled, Choices):
    model: wire.ModelName = ""
    prompt: str | list[Any]
    max_tokens: wire.MaxTokens | None = None
    stop: wire.Stops = ""
    echo: bool = False
    stream: bool = False
    stream_options: StreamOptions | None = None
    suffix: str = ""
    best_of: int = 1
    logprobs: int = 0

    def completion(self, defaults: wire.Defaults) -> Completion:
        self.refuse_choices(self.logprobs)
        if self.best_of > 1:
            raise unsupported("best_of", wire.NO_PROBABILITIES)
        if self.suffix:
            raise unsupported("suffix", wire.NO_INSERTION)
        prompts = [self.prompt] if isinstance(self.prompt, str) else self.prompt
        if len(prompts) != 1 or not isinstance(prompts[0], str):
            raise unsupported("prompt", "a list must hold one string, and no token ids")
        sampling = self.sampling(defaults, max_tokens=self.max_tokens)
        return wire.completion(prompts[0], sampling, self.stop)


class CompletionEncoder:
    media_type = SSE

    def __init__(self, model: str, echo: str, include_usage: bool) -> None:
        """`echo` goes before the model's text."""
        self._id, self._created, self._model = new_id("cmpl-"), int(time.time()), model
        self._echo, self._include_usage = echo, include_usage

    def start(self) -> Iterator[bytes]:
        if self._echo:
            yield sse(self._reply(self._echo))

    def keep_alive(self) -> Iterator[bytes]:
        yield sse(self._reply(""))

    def encode(self, event: Event) -> Iterator[bytes]:
        match event:
            case Text(text):
                yield sse(self._reply(text))
            case Finish(reason, usage):
                last = self._reply("", reason)
                if self._include_usage:
                    yield sse(last)
                    last = {**last, "choices": [], "usage": token_counts(usage)}
                yield sse({**last, "timings": timings(usage)})
                yield DONE

    def fail(self, error: ApiError) -> Iterator[bytes]:
        return ChatEncoder.fail(error)

    def fold(self, events: list[Event]) -> TextCompletion:
        finish = events[-1]
        assert isinstance(finish, Finish)
        text = "".join(event.text for event in events if isinstance(event, Text))
        reply = self._reply(self._echo + text, finish.reason)
        return {**reply, "usage": token_counts(finish.usage), "timings": timings(finish.usage)}

    def _reply(self, text: str, reason: FinishReason | None = None) -> TextCompletion:
        return {
            "id": self._id,
            "object": "text_completion",
            "created": self._created,
            "model": self._model,
            "choices": [{"index": 0, "text": text, "logprobs": None, "finish_reason": reason}],
        }
