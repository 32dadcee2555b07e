"""One request from the card: the loop's events as JSON, and the page's answers to it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict

from rkagent_server.agent.events import (
    Action,
    Answer,
    Confirmation,
    Event,
    Outcome,
    Running,
    Waiting,
    Words,
)
from rkagent_server.agent.loop import Agent
from rkagent_server.agent.text import prose
from rkagent_server.agent.tools.by_name import call_label
from rkagent_server.values.conversation import Json


class Session:
    def __init__(self, agent: Agent, question: str, device: Callable[[], Json | None]) -> None:
        self._device = device
        self._queue: asyncio.Queue[Json | None] = asyncio.Queue()
        self._questions: dict[str, asyncio.Future[bool]] = {}
        self.task = asyncio.create_task(agent.ask(question, self))
        self.task.add_done_callback(lambda _: self._queue.put_nowait(None))

    async def events(self) -> AsyncIterator[Json]:
        while event := await self._queue.get():
            yield event

    def stop(self) -> None:
        if not self.task.cancelling():  # a second cancel would cut the clean-up of a tool short
            self.task.cancel()

    def show(self, event: Event) -> None:
        self._queue.put_nowait(_encode(event) | {"device": self._device()})

    async def confirm(self, request: Confirmation) -> bool:
        # An answer names its question, so a late or double tap cannot approve the next one.
        key = secrets.token_hex(8)
        self._questions[key] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait(
            {"type": "confirm", "id": key, "label": call_label(request.tool, request.arguments)}
            | asdict(request)
        )
        try:
            return await self._questions[key]
        finally:
            del self._questions[key]

    def answer(self, key: str, allow: bool) -> bool:
        """Pass on the page's answer. False when that question is no longer open."""
        if (question := self._questions.get(key)) is None or question.done():
            return False
        question.set_result(allow)
        return True


def _encode(event: Event) -> Json:
    match event:
        case Waiting(on):
            return {"type": "waiting", "on": on}
        case Words(text):
            return {"type": "words", "text": prose(text)}
        case Answer(text):
            return {"type": "reply", "text": prose(text)}
        case Running(tool, arguments):
            return {"type": "running", "label": call_label(tool, arguments)}
        case Action():
            label = call_label(event.tool, event.arguments)
            output = prose(event.report)
            return {"type": "action", "label": label, "status": event.status, "output": output}
        case Outcome():
            return {
                "type": "outcome",
                "ending": event.ending,
                "reason": event.reason,
                "message": prose(event.message),
                "tokens": event.tokens.prompt + event.tokens.completion,
                "seconds": event.seconds,
            }
