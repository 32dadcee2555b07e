"""The queue, and the one worker thread that owns the model."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from rkagent_server.engine.runner import Runner
from rkagent_server.engine.ticket import Ticket
from rkagent_server.engine.watchdog import Watchdog
from rkagent_server.values.errors import ApiError, Busy, LoadError, RunError, Unavailable
from rkagent_server.values.events import Event, Finish

logger = logging.getLogger(__name__)

Status = Literal["loading", "ready", "failed"]
Job = Callable[[Runner, Ticket], Finish]
"""Runs on the worker thread, puts its events on the ticket, and stops once that is closed."""

IDLE_DELAY = 0.5  # a follow-up request usually comes sooner, and must not wait behind a save
# A run whose client has left stops at its next token, with the cache intact. Only one that has
# delivered none by then gets the native abort, after which the cache cannot be trusted.
ABORT_GRACE = 0.5
COOLING_POLL = 1.0


@dataclass(frozen=True)
class _Entry:
    job: Job
    ticket: Ticket


class Engine:
    def __init__(
        self,
        load: Callable[[Watchdog], Runner],
        *,
        max_queue: int,
        stall_timeout: float,
        too_hot: Callable[[], bool] = lambda: False,
        on_status: Callable[["Engine"], None] = lambda engine: None,
    ) -> None:
        self.status: Status = "loading"
        self.error: str | None = None
        self.cooling = False
        self._load = load
        self._max_queue = max_queue
        self._too_hot = too_hot
        self._on_status = on_status
        self._changed = threading.Condition()
        self._queue: deque[_Entry] = deque()
        self._running: _Entry | None = None
        self._stopping = False
        self._watchdog = Watchdog(stall_timeout, self._report_stall)
        self._worker = threading.Thread(target=self._work, name="worker", daemon=True)

    @property
    def busy(self) -> bool:
        return self._running is not None

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def making_progress(self) -> bool:
        return self._watchdog.healthy and (self.status != "ready" or self._worker.is_alive())

    def start(self) -> None:
        self._worker.start()

    def require_room(self) -> None:
        """Raise Busy or Unavailable."""
        with self._changed:
            if self._stopping or self.status == "failed":
                raise self._unavailable()
            starts_now = self.status == "ready" and not self.busy and not self.cooling
            if len(self._queue) >= self._max_queue + starts_now:
                raise Busy(f"The model is busy, and the queue of {self._max_queue} is full.")

    def submit(self, job: Job, first: Iterable[Event] = ()) -> Ticket:
        """Call on the event loop. The `first` events reach the client while the job waits."""
        with self._changed:
            self.require_room()
            entry = _Entry(job, Ticket(self._withdraw))
            for event in first:
                entry.ticket.put(event)
            self._queue.append(entry)
            self._changed.notify()
        return entry.ticket

    def stop(self) -> None:
        """Give every waiting and running job an error, and let the worker close the model."""
        with self._changed:
            self._stopping = True
            self._refuse_all()
            self._changed.notify()
        self._watchdog.abort_within(0)

    def join(self, timeout: float) -> bool:
        """False when the runtime hangs, as its destroy is said to."""
        if self.status != "loading":  # a load cannot be interrupted, and has nothing to save
            self._worker.join(timeout)
        return not self._worker.is_alive()

    def _withdraw(self, ticket: Ticket) -> None:
        with self._changed:
            self._queue = deque(entry for entry in self._queue if entry.ticket is not ticket)
            if self._running is not None and self._running.ticket is ticket:
                self._watchdog.abort_within(ABORT_GRACE)

    def _report_stall(self) -> None:
        if entry := self._running:
            message = "The model made no progress, so its run was aborted."
            entry.ticket.put(RunError(message, code="run_stalled"))

    def _unavailable(self) -> Unavailable:
        if self._stopping:
            return Unavailable("The daemon is shutting down.", code="shutting_down")
        return Unavailable(f"The model failed to load: {self.error}", code="model_load_failed")

    def _refuse_all(self) -> None:
        for entry in [*self._queue, *filter(None, [self._running])]:
            entry.ticket.put(self._unavailable())
        self._queue.clear()

    def _work(self) -> None:
        runner = self._load_model()
        if runner is None:
            return
        while not self._stopping:
            entry = self._next(runner)
            try:
                if entry is not None:
                    self._run(entry, runner)
                elif not self._stopping and not self.cooling:
                    runner.tidy()
            except Exception:
                logger.exception("The worker failed between two runs")
        runner.backend.close()

    def _load_model(self) -> Runner | None:
        runner = None
        try:
            runner = self._load(self._watchdog)
        except LoadError as error:
            self.error = str(error)
            logger.error("The model failed to load: %s", error)
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"
            logger.exception("The model failed to load")
        with self._changed:
            self.status = "failed" if runner is None else "ready"
            if runner is None:
                self._refuse_all()
        self._on_status(self)
        return runner

    def _next(self, runner: Runner) -> _Entry | None:
        """None when there is no job to start: time for idle work, or to look again."""
        with self._changed:
            idle_wait = IDLE_DELAY if runner.has_idle_work else None
            if not self.cooling:
                self._changed.wait_for(lambda: self._queue or self._stopping, idle_wait)
        was_cooling, self.cooling = self.cooling, self._too_hot()
        if self.cooling != was_cooling:
            self._on_status(self)
        with self._changed:
            if self.cooling:
                self._changed.wait_for(lambda: self._stopping, COOLING_POLL)
            elif self._queue:
                self._running = self._queue.popleft()
            return self._running

    def _run(self, entry: _Entry, runner: Runner) -> None:
        last: Finish | ApiError
        try:
            last = entry.job(runner, entry.ticket)
        except ApiError as error:
            last = error
        except Exception:
            logger.exception("A request failed inside the daemon")
            last = ApiError("The daemon failed on this request. Its log has the details.")
        # The slot frees first, or a client that asks again at once could be told "busy".
        with self._changed:
            self._running = None
        entry.ticket.put(last)
