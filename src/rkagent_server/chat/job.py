"""One request as one job: plan it, then try until there is a usable reply."""

import time
from collections.abc import Callable
from dataclasses import replace

from rkagent_server.chat.attempt import Attempt
from rkagent_server.chat.ledger import Ledger
from rkagent_server.chat.options import ChatOptions
from rkagent_server.chat.outlet import Outlet
from rkagent_server.chat.plan import Plan, Step
from rkagent_server.chat.retries import next_step
from rkagent_server.chat.steering import choose_steering
from rkagent_server.engine.runner import Runner
from rkagent_server.engine.ticket import Ticket
from rkagent_server.models.loaded import LoadedModel, ModelProfile
from rkagent_server.values.conversation import Conversation
from rkagent_server.values.errors import ApiError, ContextOverflow
from rkagent_server.values.events import Event, Finish, FinishReason


class ChatJob:
    def __init__(
        self,
        conversation: Conversation,
        options: ChatOptions,
        ticket: Ticket,
        ledger: Ledger,
        remember: Callable[[list[Event], Finish], None],
    ) -> None:
        """`remember` gets the whole reply, if the client stayed for it."""
        self._conversation, self._options = conversation, options
        self._outlet, self._ledger, self._remember = Outlet(ticket), ledger, remember
        self._plan: Plan | None = None

    def plan(self, model: ModelProfile) -> Plan:
        """Check, render and fit the request: before it is queued, if its model is loaded."""
        if self._plan is None or self._plan.model.info is not model.info:  # it was loaded anew
            suited = model.suited_to(self._conversation)
            self._plan = Plan(self._conversation, suited, self._options)
            self._outlet.open(self._plan)
        return self._plan

    def run(self, model: LoadedModel) -> Finish:
        """Give the reply, on the worker thread."""
        plan, outlet = self.plan(model.profile), self._outlet
        model.runner.prefixes.note_request(plan.first.prompt)
        try:
            finish = Finish(self._try_steps(plan, outlet, model.runner), self._ledger.usage)
        except ApiError as error:
            self._ledger.failed(error)
            raise
        outlet.accept()
        self._ledger.showed(plan.shown)
        self._ledger.replied("aborted" if outlet.closed else finish.reason)
        if not outlet.closed:
            self._remember(outlet.events, finish)
        return finish

    def _try_steps(self, plan: Plan, outlet: Outlet, runner: Runner) -> FinishReason:
        step = Step()
        while self._tokens_left > 0 and not outlet.closed:
            try:
                attempt, reason = self._attempt(plan, step, outlet, runner)
            except ContextOverflow as overflow:
                if step.extra:  # the request fits, and only the retry does not
                    break
                if self._ledger.usage.completion_tokens or not plan.trim_further(overflow):
                    raise
                continue
            following = next_step(plan, step, attempt, outlet, self._tokens_left)
            if following is None:
                return reason
            step = following
        return "length"

    def _attempt(
        self, plan: Plan, step: Step, outlet: Outlet, runner: Runner
    ) -> tuple[Attempt, FinishReason]:
        steer = choose_steering(plan, step, runner)
        attempt = Attempt(plan, step, steer, outlet, self._ledger, self._tokens_left)
        sampling = replace(self._conversation.sampling, max_tokens=self._tokens_left)
        started = time.monotonic()
        stats = runner.generate(steer.prompt, sampling, attempt.on_token)
        self._ledger.ran(stats, started, attempt.first_token_at, attempt.thought_tokens)
        # An aborted run may end anywhere, also in the middle of a number.
        return attempt, attempt.finish(truncated=stats.truncated or outlet.closed)

    @property
    def _tokens_left(self) -> int:
        return self._conversation.sampling.max_tokens - self._ledger.usage.completion_tokens
