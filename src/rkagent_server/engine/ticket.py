"""One job's place in the queue, and its events on their way to the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from rkagent_server.errors import ApiError
from rkagent_server.events import Event


class Ticket:
    """The buffer has no bound but max_tokens, so a slow reader never stalls the model."""

    def __init__(self, on_close: Callable[["Ticket"], None] = lambda ticket: None) -> None:
        self.closed = False
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._items: deque[Event | ApiError] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, item: Event | ApiError) -> None:
        """From any thread."""
        if self.closed:
            return
        self._items.append(item)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake)

    async def next(self, timeout: float | None = None) -> Event | None:
        """The next event, or None after `timeout`. Raise the job's ApiError."""
        deadline = None if timeout is None else self._loop.time() + timeout
        while not self._items:
            if deadline is not None and self._loop.time() >= deadline:
                return None
            self._waiter = self._loop.create_future()
            timer = None if deadline is None else self._loop.call_at(deadline, self._wake)
            try:
                await self._waiter
            finally:
                if timer is not None:
                    timer.cancel()
        item = self._items.popleft()
        if isinstance(item, ApiError):
            raise item
        return item

    def close(self) -> None:
        """Give up the place in the queue, or abort the run."""
        if not self.closed:
            self.closed = True
            self._on_close(self)

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
