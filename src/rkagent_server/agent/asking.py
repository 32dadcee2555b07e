"""One request's runs of the model: their prompts, their cost, and their trace."""

import time
from collections.abc import Callable, Sequence

from rkagent_server.agent import prompts
from rkagent_server.agent.events import Event, Tokens
from rkagent_server.agent.memory import Memory, Turn
from rkagent_server.agent.model import Health, Model, Reply, request_body, wait_until_ready
from rkagent_server.agent.quirks import Quirks
from rkagent_server.agent.settings import DEFAULT_CONTEXT, Settings
from rkagent_server.agent.tools.registry import Entry
from rkagent_server.agent.trace import Recorder


class Asker:
    def __init__(self, model: Model, settings: Settings, recorder: Recorder) -> None:
        self._model = model
        self._settings = settings
        self._recorder = recorder
        self._health = Health("absent")
        self.quirks = Quirks(settings)
        self.tokens = Tokens()
        self.reply = Reply()  # the last, as far as it came

    async def wait(self, show: Callable[[Event], None]) -> None:
        self._health = await wait_until_ready(self._model, show)
        self.quirks.model = self._health.model

    async def ask(
        self, memory: Memory, turn: Turn, offered: Sequence[Entry], show: Callable[[Event], None]
    ) -> Reply:
        settings = self._settings
        context = settings.context or self._health.context or DEFAULT_CONTEXT
        budget = int(context * settings.context_share)
        tools = [prompts.tool_definition(entry) for entry in offered]
        if not tools and turn.rounds and self.quirks.answers_afresh:
            messages = prompts.fresh_answer(turn, budget)
        else:
            messages = prompts.conversation(memory, turn, tools, budget)
        body = request_body(self._health.model, messages, tools, settings)
        reply = self.reply = Reply()
        started = time.monotonic()
        try:
            await self._model.complete(body, settings.silence_timeout, reply, show)
        finally:
            self.tokens += reply.tokens
            self.quirks.seen_to_copy |= reply.reasoned
            self._recorder.reply(body, reply, time.monotonic() - started)
        return reply
