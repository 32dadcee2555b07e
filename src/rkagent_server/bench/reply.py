"""One streamed reply, folded together with the times at which its parts arrived."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from rkagent_server.client.bodies import parse_object

TEXT_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


@dataclass
class Call:
    id: str = ""
    name: str = ""
    arguments: str = ""

    @property
    def is_complete(self) -> bool:
        return bool(self.name) and parse_object(self.arguments) is not None


@dataclass
class Reply:
    """Times are seconds since the request was sent. None is "not seen" or "not reported"."""

    text: str = ""
    calls: dict[int, Call] = field(default_factory=dict)
    has_text_call: bool = False
    pieces: int = 0
    first_token_at: float | None = None
    call_at: float | None = None
    finished_at: float | None = None
    ended_at: float = 0.0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None

    def add(self, chunk: dict[str, Any], now: float) -> None:
        self._add_counts(chunk.get("usage") or {}, chunk.get("timings") or {})
        for choice in (chunk.get("choices") or [])[:1]:
            self._add_delta(choice.get("delta") or {}, now)
            if choice.get("finish_reason") and self.finished_at is None:
                self.finished_at = now

    @property
    def seconds_per_token(self) -> float | None:
        # A reply that came in one piece says nothing about the rate.
        if self.first_token_at is None or self.pieces < 2:
            return None
        tokens = max(self.completion_tokens or self.pieces, 2)
        return ((self.finished_at or self.ended_at) - self.first_token_at) / (tokens - 1)

    def _add_counts(self, usage: dict[str, Any], timings: dict[str, Any]) -> None:
        details = usage.get("prompt_tokens_details") or {}
        self.prompt_tokens = _first_count(usage.get("prompt_tokens"), self.prompt_tokens)
        self.completion_tokens = _first_count(
            usage.get("completion_tokens"), self.completion_tokens
        )
        self.cached_tokens = _first_count(
            details.get("cached_tokens"), timings.get("cache_n"), self.cached_tokens
        )

    def _add_delta(self, delta: dict[str, Any], now: float) -> None:
        text = delta.get("content") or ""
        fragments = delta.get("tool_calls") or []
        # The role chunk and keep-alive chunks come before the model has produced anything.
        if not (text or fragments or delta.get("reasoning_content") or delta.get("reasoning")):
            return
        self.pieces += 1
        if self.first_token_at is None:
            self.first_token_at = now
        self.text += text
        for position, fragment in enumerate(fragments):
            call = self.calls.setdefault(fragment.get("index", position), Call())
            function = fragment.get("function") or {}
            arguments = function.get("arguments")
            call.id = fragment.get("id") or call.id
            call.name += function.get("name") or ""
            call.arguments += (
                json.dumps(arguments) if isinstance(arguments, dict) else (arguments or "")
            )
        if self.call_at is None:
            self.has_text_call = ">" in text and _holds_call(self.text)
            if self.has_text_call or any(call.is_complete for call in self.calls.values()):
                self.call_at = now


def _first_count(*candidates: object) -> int | None:
    return next((count for count in candidates if type(count) is int), None)


def _holds_call(text: str) -> bool:
    return any("name" in (parse_object(body) or {}) for body in TEXT_CALL.findall(text))
