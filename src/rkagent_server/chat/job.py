"""One request on the worker thread: generate, retry once, then answer in words."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from rkagent_server.calls.steering import ReplySteering, Steering
from rkagent_server.chat.answer import Answer
from rkagent_server.chat.attempt import Attempt
from rkagent_server.chat.bad_outputs import save_bad_output
from rkagent_server.chat.metrics import Metrics
from rkagent_server.chat.outlet import Outlet
from rkagent_server.chat.plan import Plan
from rkagent_server.engine.backend import Flow, Token, Verdict
from rkagent_server.engine.runner import Runner
from rkagent_server.values.conversation import Message, Prompt
from rkagent_server.values.errors import BadOutput, ContextOverflow
from rkagent_server.values.events import Accepted, Event, Finish, FinishReason, Usage

# As a result and not as the user's words: told to correct itself, a small model calls whichever
# tool is left, even when none fits.
_RETRY = "Error, nothing was done: {problem}."
_RETRY_REQUIRED = "That failed: {problem}. Reply again, corrected."
_IN_WORDS = "(No tool can be used now: {problem}. Answer in plain words, and claim no new action.)"


class ChatJob:
    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        metrics: Metrics,
        put: Callable[[Event], None],
        abandoned: Callable[[], bool],
        arrived: float,
    ) -> None:
        self._plan, self._runner, self._metrics = plan, runner, metrics
        self._abandoned, self._arrived = abandoned, arrived
        self._usage = Usage()
        self._outlet = Outlet(put, Accepted(plan.dropped))
        self._outlet.guard_call_tag = plan.parses_calls or plan.options.calls_as_text

    def run(self) -> Finish:
        plan = self._plan
        self._runner.note_request(plan.first.prompt)
        if plan.surely_fits:
            self._outlet.accept()
        reason, answer = self._first_attempt()
        strict = plan.call_required or plan.reply_schema is not None
        # A retry that fails too must leave tokens for the answer in words.
        affordable = self._tokens_left > 2 * self._usage.completion_tokens
        if self._must_retry(answer) and (strict or (plan.tools.callable and affordable)):
            note = (_RETRY_REQUIRED if strict else _RETRY).format(problem=answer.problem)
            told = Message("user" if strict else "tool", note)
            reason, answer = self._retry([Message("assistant", answer.text), told])
        if self._must_retry(answer) and not strict:
            note = _IN_WORDS.format(problem=answer.problem)
            reason, answer = self._retry([Message("user", note)], with_tools=False)
        if self._must_retry(answer):
            raise BadOutput(
                f"The model gave no usable reply, also when asked again: {answer.problem}."
            )
        self._outlet.accept()
        self._metrics.count_usage(self._usage)
        return Finish(reason, self._usage)

    def _must_retry(self, answer: Answer) -> bool:
        if answer.problem is None or self._outlet.calls or self._abandoned():
            return False
        # With no tool to call, words followed by stray markup are a whole answer.
        return bool(self._plan.tools.callable or not self._outlet.words)

    def _first_attempt(self) -> tuple[FinishReason, Answer]:
        while True:
            try:
                return self._attempt((), with_tools=True)
            except ContextOverflow as overflow:
                if self._usage.completion_tokens:
                    raise
                self._plan.trim_further(overflow)
                if self._outlet.accepted is not None:
                    self._outlet.accepted = Accepted(self._plan.dropped)

    def _retry(
        self, extra: Sequence[Message], *, with_tools: bool = True
    ) -> tuple[FinishReason, Answer]:
        try:
            if self._tokens_left > 0:
                return self._attempt(extra, with_tools=with_tools)
        except ContextOverflow:
            pass
        return "length", self._new_answer(with_tools)

    @property
    def _tokens_left(self) -> int:
        return self._plan.conversation.sampling.max_tokens - self._usage.completion_tokens

    def _new_answer(self, with_tools: bool) -> Answer:
        plan = self._plan
        tools = plan.tools if with_tools else plan.tools.with_none_callable()
        return Answer(plan, tools, self._outlet, self._metrics.repairs.inc)

    def _attempt(
        self, extra: Sequence[Message], *, with_tools: bool
    ) -> tuple[FinishReason, Answer]:
        plan, model = self._plan, self._plan.model
        thinking = plan.conversation.thinking and not extra  # a retry does not think again
        rendered = (
            plan.render(extra, with_tools=with_tools, thinking=False) if extra else plan.first
        )
        calls = plan.call_steering(rendered) if with_tools else None
        steering: Steering | None = calls if self._runner.pausing_pays(rendered.prompt) else None
        if model.steering and plan.reply_schema is not None and not plan.tools.callable:
            steering = ReplySteering(plan.reply_schema)
        start = ""
        if calls is not None and plan.call_required:
            steering = calls
            # Otherwise the call replaces the answer's first token: after a thought, and in a
            # retry, in case it was the begun turn that confused the model.
            if not thinking and not extra:
                start = calls.demand_call()
                rendered = plan.render(start=start)
        room = model.info.context - rendered.length.likely
        budget = min(plan.options.thinking_budget, min(self._tokens_left, room) // 2)
        if rendered.in_thought and not model.format.raw:  # a new run would only think again
            budget = self._tokens_left + 1
        self._outlet.begin_attempt()
        attempt = Attempt(
            model,
            self._new_answer(with_tools),
            self._outlet,
            steering,
            in_thought=rendered.in_thought,
            thinking_budget=budget,
            call_due=plan.call_required and not start,
            start=start,
        )
        reason = attempt.finish(truncated=self._generate(rendered.prompt, attempt))
        if attempt.unanswered and not self._abandoned():
            return self._after_thought(attempt, extra, with_tools)
        self._report(attempt.answer)
        return reason, attempt.answer

    def _after_thought(
        self, thinker: Attempt, extra: Sequence[Message], with_tools: bool
    ) -> tuple[FinishReason, Answer]:
        """Close the thought in a new prompt, of which the runtime reuses what it can."""
        plan, answer = self._plan, self._new_answer(with_tools)
        if self._tokens_left <= 0:
            return "length", answer
        raw = plan.model.format.raw
        rendered = plan.render(
            extra,
            with_tools=with_tools,
            thinking=raw and plan.conversation.thinking and not extra,
            start=thinker.thought + thinker.thought_closer if raw else "",
        )
        attempt = Attempt(
            plan.model,
            answer,
            self._outlet,
            None,
            in_thought=rendered.in_thought,
            thinking_budget=self._tokens_left + 1,
        )
        reason = attempt.finish(truncated=self._generate(rendered.prompt, attempt))
        self._report(answer)
        return reason, answer

    def _generate(self, prompt: Prompt, attempt: Attempt) -> bool:
        """Return whether the run was cut off."""

        def on_token(token: Token) -> Verdict:
            return Flow.STOP if self._abandoned() else attempt.on_token(token)

        usage = self._usage
        sampling = replace(self._plan.conversation.sampling, max_tokens=self._tokens_left)
        started = time.monotonic()
        stats = self._runner.generate(prompt, sampling, on_token)
        ended = time.monotonic()
        if not usage.prompt_tokens:
            usage.prompt_tokens, usage.cached_tokens = stats.prompt_tokens, stats.cached_tokens or 0
            first_token_at = attempt.first_token_at or ended
            usage.prompt_seconds, started = first_token_at - started, first_token_at
            self._metrics.first_token.observe(first_token_at - self._arrived)
        usage.completion_seconds += ended - started
        usage.completion_tokens += stats.decoded_tokens
        usage.reasoning_tokens += attempt.thought_tokens
        usage.steered_tokens += max(0, stats.supplied_tokens - stats.splices)
        # An aborted run may end anywhere, also in the middle of a number.
        return stats.truncated or self._abandoned()

    def _report(self, answer: Answer) -> None:
        if answer.problem is None or self._abandoned():
            return
        self._metrics.bad_outputs.inc()
        plan = self._plan
        if plan.options.bad_outputs is not None:
            tools, name = plan.tools.callable, plan.model.info.name
            save_bad_output(plan.options.bad_outputs, name, tools, answer.text, answer.problem)
