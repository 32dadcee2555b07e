"""The queue, and the one worker thread that gives out the NPU's time."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

from rkagent_server.engine.runner import Runner
from rkagent_server.engine.ticket import Ticket
from rkagent_server.engine.watchdog import STALLED, Watchdog
from rkagent_server.values.errors import ApiError, Busy, LoadError, RunError, Unavailable
from rkagent_server.values.events import Finish

logger = logging.getLogger(__name__)

Status = Literal["loading", "ready", "failed"]

IDLE_DELAY = 0.5  # a follow-up request usually comes sooner, and must not wait behind a save
# A run whose client has left stops at its next token, with the cache intact. Only one that has
# delivered none by then gets the native abort, after which the cache cannot be trusted.
ABORT_GRACE = 0.5
COOLING_POLL = 1.0


class Runnable(Protocol):
    @property
    def runner(self) -> Runner: ...


Spec = TypeVar("Spec", bound=Hashable)
Model = TypeVar("Model", bound=Runnable)


@dataclass(frozen=True)
class _Entry(Generic[Spec, Model]):
    spec: Spec
    job: Callable[[Model], Finish]
    ticket: Ticket


class Engine(Generic[Spec, Model]):
    def __init__(
        self,
        load: Callable[[Spec, Watchdog], Model],
        spec: Spec,
        *,
        max_queue: int,
        stall_timeout: float,
        too_hot: Callable[[], bool] = lambda: False,
        on_status: Callable[[], None] = lambda: None,
    ) -> None:
        self.status: Status = "loading"
        self.error: str | None = None
        self.cooling = False
        self.models: dict[Spec, Model] = {}  # those that are loaded
        self._load, self._spec = load, spec
        self._max_queue = max_queue
        self._too_hot = too_hot
        self._on_status = on_status
        self._changed = threading.Condition()
        self._queue: deque[_Entry[Spec, Model]] = deque()
        self._running: _Entry[Spec, Model] | None = None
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

    def new_ticket(self) -> Ticket:
        """Begin a request, on the event loop. It is refused here if it could not be queued."""
        with self._changed:
            self._require_room()
        return Ticket(self._withdraw)

    def submit(self, spec: Spec, job: Callable[[Model], Finish], ticket: Ticket) -> None:
        """Queue a job for the worker thread. It must stop once its ticket is closed."""
        with self._changed:
            self._require_room()
            self._queue.append(_Entry(spec, job, ticket))
            self._changed.notify()

    def stop(self) -> None:
        """Give every waiting and running job an error, and let the worker close the model."""
        with self._changed:
            self._stopping = True
            self._refuse_all()
            self._changed.notify()
        self._watchdog.abort_within(0)

    def join(self, timeout: float) -> bool:
        """Wait for the model to close. False if the runtime hangs, as its destroy is said to."""
        if self.status != "loading":  # a load cannot be interrupted, and has nothing to save
            self._worker.join(timeout)
        return not self._worker.is_alive()

    def _require_room(self) -> None:
        if self._stopping or self.status == "failed":
            raise self._unavailable()
        starts_now = self.status == "ready" and not self.busy and not self.cooling
        if len(self._queue) >= self._max_queue + starts_now:
            raise Busy(f"The model is busy, and the queue of {self._max_queue} is full.")

    def _withdraw(self, ticket: Ticket) -> None:
        with self._changed:
            self._queue = deque(entry for entry in self._queue if entry.ticket is not ticket)
            if self._running is not None and self._running.ticket is ticket:
                self._watchdog.abort_within(ABORT_GRACE)

    def _report_stall(self) -> None:
        if entry := self._running:
            entry.ticket.put(RunError(STALLED, code="run_stalled"))

    def _unavailable(self) -> Unavailable:
        if self._stopping:
            return Unavailable("The daemon is shutting down.", code="shutting_down")
        return Unavailable(f"The model failed to load: {self.error}", code="model_load_failed")

    def _refuse_all(self) -> None:
        for entry in [*self._queue, *filter(None, [self._running])]:
            entry.ticket.put(self._unavailable())
        self._queue.clear()

    def _work(self) -> None:
        self._load_model()
        while self.models and not self._stopping:
            prefixes = [model.runner.prefixes for model in self.models.values()]
            unsaved = [cache for cache in prefixes if cache.wants_to_save]
            try:
                if entry := self._next(IDLE_DELAY if unsaved else None):
                    self._run(entry)
                elif unsaved and not self._stopping and not self.cooling:
                    unsaved[0].save_one()
            except Exception:
                logger.exception("The worker failed between two runs")
        for model in self.models.values():
            model.runner.backend.close()

    def _load_model(self) -> None:
        try:
            self.models[self._spec] = self._load(self._spec, self._watchdog)
        except LoadError as error:
            self.error = str(error)
            logger.error("The model failed to load: %s", error)
        except Exception as error:
            self.error = f"{type(error).__name__}: {error}"
            logger.exception("The model failed to load")
        with self._changed:
            self.status = "ready" if self.models else "failed"
            if not self.models:
                self._refuse_all()
        self._on_status()

    def _next(self, idle_wait: float | None) -> _Entry[Spec, Model] | None:
        """Wait for a job to start. None means time for idle work, or to look again."""
        with self._changed:
            if not self.cooling:
                self._changed.wait_for(lambda: self._queue or self._stopping, idle_wait)
        was_cooling, self.cooling = self.cooling, self._too_hot()
        if self.cooling != was_cooling:
            self._on_status()
        with self._changed:
            if self.cooling:
                self._changed.wait_for(lambda: self._stopping, COOLING_POLL)
            elif self._queue:
                self._running = self._queue.popleft()
            return self._running

    def _run(self, entry: _Entry[Spec, Model]) -> None:
        last: Finish | ApiError
        try:
            last = entry.job(self.models[entry.spec])
        except ApiError as error:
            last = error
        except Exception:
            logger.exception("A request failed inside the daemon")
            last = ApiError("The daemon failed on this request. Its log has the details.")
        # The slot frees first, or a client that asks again at once could be told "busy".
        with self._changed:
            self._running = None
        entry.ticket.put(last)
