"""Recent greedy replies, so that the same request again costs no run."""

import hashlib
import threading
import time
from collections.abc import Sequence
from itertools import groupby

from rkagent_server.values.conversation import Conversation
from rkagent_server.values.events import Event, Finish, Reasoning, Text, Usage

LIFETIME = 600.0


def request_key(conversation: Conversation) -> bytes:
    return hashlib.sha256(ascii(conversation).encode()).digest()


class RepeatCache:
    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._replies: dict[bytes, tuple[float, list[Event]]] = {}

    def get(self, key: bytes) -> list[Event] | None:
        with self._lock:
            expires, events = self._replies.pop(key, (0.0, []))
            if expires < time.monotonic():
                return None
            self._replies[key] = expires, events
            return events

    def put(self, key: bytes, events: Sequence[Event], finish: Finish) -> None:
        spent = finish.usage
        usage = Usage(
            spent.prompt_tokens,
            spent.prompt_tokens,
            spent.completion_tokens,
            spent.reasoning_tokens,
        )
        replay = [*_joined(events), Finish(finish.reason, usage)]
        with self._lock:
            self._replies.pop(key, None)
            self._replies[key] = time.monotonic() + LIFETIME, replay
            if len(self._replies) > self._size:
                del self._replies[next(iter(self._replies))]


def _joined(events: Sequence[Event]) -> list[Event]:
    joined: list[Event] = []
    for kind, run in groupby(events, type):
        if issubclass(kind, Text | Reasoning):
            joined.append(kind("".join(e.text for e in run if isinstance(e, Text | Reasoning))))
        else:
            joined.extend(run)
    return joined
