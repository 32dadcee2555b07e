"""A bare prompt as one job: no template before the run, and nothing parsed after it."""

import time
from collections.abc import Callable

from rkagent_server.chat.ledger import Ledger
from rkagent_server.chat.stops import StopFilter
from rkagent_server.engine.backend import Flow, Token, Verdict
from rkagent_server.engine.ticket import Ticket
from rkagent_server.models.loaded import LoadedModel, ModelProfile
from rkagent_server.prompt.fitting import MOST_CHARACTERS_A_TOKEN, RESERVED_TOKENS
from rkagent_server.values.conversation import Completion, Prompt
from rkagent_server.values.errors import ApiError, BadRequest, ContextOverflow
from rkagent_server.values.events import Accepted, Event, Finish, FinishReason, Text


class CompletionJob:
    def __init__(
        self,
        completion: Completion,
        ticket: Ticket,
        ledger: Ledger,
        remember: Callable[[list[Event], Finish], None],
    ) -> None:
        """`remember` gets the whole reply, if the client stayed for it."""
        self._completion, self._ticket = completion, ticket
        self._ledger, self._remember = ledger, remember
        self._events: list[Event] = []

    def plan(self, model: ModelProfile) -> Prompt:
        """Check the prompt: before it is queued, if its model is loaded."""
        text, context = self._completion.prompt, model.info.context
        if len(text) > context * MOST_CHARACTERS_A_TOKEN:  # spare the work of tokenizing it
            raise _too_long(f"over {context}", context)
        rendered = model.format.verbatim(text)
        if not rendered.prompt.text:
            raise BadRequest("prompt is empty, so there is nothing to go on from.", param="prompt")
        least, likely, most = rendered.length
        if least + RESERVED_TOKENS > context:
            raise _too_long(f"{'about ' if least != most else ''}{likely}", context)
        if most + RESERVED_TOKENS <= context:
            self._accept()  # so a stream's headers need not wait in the queue
        return rendered.prompt

    def run(self, model: LoadedModel) -> Finish:
        """Give the reply, on the worker thread."""
        prompt = self.plan(model.profile)
        try:
            finish = Finish(self._generate(model, prompt), self._ledger.usage)
        except ApiError as error:
            self._ledger.failed(error)
            if isinstance(error, ContextOverflow):
                raise _too_long(str(error.tokens), model.profile.info.context) from None
            raise
        self._ledger.replied("aborted" if self._ticket.closed else finish.reason)
        if not self._ticket.closed:
            self._remember(self._events, finish)
        return finish

    def _generate(self, model: LoadedModel, prompt: Prompt) -> FinishReason:
        end_markers = model.profile.format.end_markers
        stops = StopFilter([*self._completion.stop, *end_markers])
        started, first_token_at, ended = time.monotonic(), None, False

        def on_token(token: Token) -> Verdict:
            nonlocal first_token_at, ended
            if self._ticket.closed or ended:  # runtime 1.3.0 can miss EOS
                return Flow.STOP
            first_token_at = first_token_at or time.monotonic()
            ended = token.is_end or token.text in end_markers
            self._say("" if ended else stops.push(token.text))
            return Flow.STOP if stops.stopped else Flow.GO

        stats = model.runner.generate(prompt, self._completion.sampling, on_token)
        self._ledger.ran(stats, started, first_token_at, thought=0)
        self._say(stops.flush())
        return "length" if stats.truncated and not (ended or stops.stopped) else "stop"

    def _say(self, text: str) -> None:
        self._accept()
        if text:
            self._put(Text(text))

    def _accept(self) -> None:
        if not self._events:
            self._put(Accepted())

    def _put(self, event: Event) -> None:
        self._events.append(event)
        self._ticket.put(event)


def _too_long(tokens: str, context: int) -> BadRequest:
    """Not a ContextOverflow, whose advice is for a conversation."""
    return BadRequest(
        f"This model's maximum context length is {context} tokens, but the prompt has {tokens} "
        "tokens and the reply needs room too. Shorten the prompt.",
        param="prompt",
        code=ContextOverflow.code,
    )
