"""The door to `chat`: a Conversation goes in, and a Ticket of events comes out."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from rkagent_server.chat.metrics import Metrics
from rkagent_server.chat.model import ChatModel, ChatOptions
from rkagent_server.chat.repeats import RepeatCache, request_key
from rkagent_server.engine.engine import Engine
from rkagent_server.engine.runner import Runner
from rkagent_server.engine.ticket import Ticket
from rkagent_server.values.conversation import Conversation
from rkagent_server.values.errors import ApiError
from rkagent_server.values.events import Accepted, Event, Finish

if TYPE_CHECKING:  # these bring Jinja, jsonschema and llguidance, which the port does not wait for
    from rkagent_server.chat.plan import Plan

logger = logging.getLogger(__name__)

T = TypeVar("T")


class ChatService:
    def __init__(
        self, engine: Engine, options: ChatOptions, metrics: Metrics, repeats: int
    ) -> None:
        self.engine, self.options, self.metrics = engine, options, metrics
        self.model: ChatModel | None = None  # set by the load
        self._repeats = RepeatCache(repeats) if repeats else None
        # One thread: requests keep their order, and the event loop has one rival for the GIL.
        self._preparer = ThreadPoolExecutor(1, "prepare")

    async def off_loop(self, work: Callable[[], T]) -> T:
        """For work that grows with a request, and would delay /healthz."""
        return await asyncio.get_running_loop().run_in_executor(self._preparer, work)

    async def submit(self, conversation: Conversation, *, may_repeat: bool = True) -> Ticket:
        """Raise ApiError. Whoever gets the ticket must close it."""
        arrived = time.monotonic()
        key = None
        if self._repeats is not None and self._is_greedy(conversation):
            key = await self.off_loop(lambda: request_key(conversation))
            if may_repeat and (events := self._repeats.get(key)):
                return self._replay(events)
        self.engine.require_room()
        plan = await self.off_loop(lambda: self.plan(conversation)) if self.model else None
        accepted_early = plan is not None and plan.surely_fits

        def job(runner: Runner, ticket: Ticket) -> Finish:
            events: list[Event] = []

            def put(event: Event) -> None:
                events.append(event)
                if not (accepted_early and isinstance(event, Accepted)):
                    ticket.put(event)

            finish = self._run(plan or self.plan(conversation), runner, put, ticket, arrived)
            if self._repeats is not None and key is not None and not ticket.closed:
                self._repeats.put(key, events, finish)
            return finish

        first = [Accepted(plan.dropped)] if plan and accepted_early else []
        return self.engine.submit(job, first)

    def plan(self, conversation: Conversation) -> Plan:
        from rkagent_server.chat.plan import Plan

        assert self.model is not None
        return Plan(conversation, self.model, self.options)

    def _is_greedy(self, conversation: Conversation) -> bool:
        if self.model is None:
            return conversation.sampling.greedy and self.options.sampling.greedy
        per_request = self.model.info.per_request_sampling
        return (conversation.sampling if per_request else self.options.sampling).greedy

    def _run(
        self, plan: Plan, runner: Runner, put: Callable[[Event], None], ticket: Ticket, since: float
    ) -> Finish:
        from rkagent_server.chat.job import ChatJob

        try:
            finish = ChatJob(plan, runner, self.metrics, put, lambda: ticket.closed, since).run()
        except ApiError as error:
            self.metrics.replies.labels(error.code).inc()
            # A bad output's message quotes the model, and so perhaps the user.
            logger.warning("A request failed: %s", error if error.status >= 500 else error.code)
            raise
        reason, usage = "aborted" if ticket.closed else finish.reason, finish.usage
        if ticket.closed:
            self.metrics.aborts.inc()
        self.metrics.replies.labels(reason).inc()
        logger.info(
            "Reply: %s, %d prompt tokens (%d cached), %d decoded, %.2f s",
            *(reason, usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens),
            time.monotonic() - since,
        )
        return finish

    def _replay(self, events: list[Event]) -> Ticket:
        self.metrics.repeats.inc()
        ticket = Ticket()
        for event in events:
            ticket.put(event)
        return ticket
