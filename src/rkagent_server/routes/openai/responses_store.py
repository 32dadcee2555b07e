"""Recent responses, in memory, for `previous_response_id` and `item_reference`."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from rkagent_server.routes.encoding import json_bytes
from rkagent_server.values import limits
from rkagent_server.values.conversation import Json


@dataclass(frozen=True)
class Stored:
    """A response's items as JSON, in which form their size is known."""

    input: bytes  # a list: all that came before, apart from the instructions
    output: dict[str, bytes]  # by id

    @property
    def size(self) -> int:
        return len(self.input) + sum(map(len, self.output.values()))


def item_id(prefix: str, response_id: str, index: int) -> str:
    """An output item's id. It names its response, so items need no table of their own."""
    return f"{prefix}{response_id.removeprefix('resp_')}_{index}"


class ResponseStore:
    """Forgets the response that was used least recently. Safe to call from any thread."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        # Counting each response as at least this large bounds their number too.
        least = limits.STORED_BYTES // limits.STORED_RESPONSES
        self._responses = TTLCache[str, Stored](
            limits.STORED_BYTES,
            limits.STORED_HOURS * 3600,
            clock,
            getsizeof=lambda stored: max(stored.size, least),
        )
        self._lock = threading.Lock()

    def put(self, response_id: str, output: Sequence[Json], earlier: bytes) -> None:
        stored = Stored(earlier, {item["id"]: json_bytes(item) for item in output})
        with self._lock:
            self._responses[response_id] = stored

    def response(self, response_id: str) -> Stored | None:
        with self._lock:
            stored = self._responses.get(response_id)
            if stored is not None:
                self._responses[response_id] = stored  # a chat that goes on must not age
            return stored

    def item(self, wanted: str) -> bytes | None:
        stored = self.response("resp_" + wanted.partition("_")[2].partition("_")[0])
        return stored.output.get(wanted) if stored else None
