"""The loop: act while that is allowed, then answer."""

import asyncio
import time
from collections.abc import Sequence
from enum import Enum, auto

from rkagent_server.agent import prompts
from rkagent_server.agent.events import (
    Action,
    Confirmation,
    Event,
    Frontend,
    LimitReached,
    Outcome,
    Tokens,
    Unavailable,
)
from rkagent_server.agent.executor import Executor
from rkagent_server.agent.gate import REPEATED, Gate
from rkagent_server.agent.memory import Memory, Turn
from rkagent_server.agent.model import (
    BAD_OUTPUT,
    Health,
    Model,
    Reply,
    request_body,
    wait_until_ready,
)
from rkagent_server.agent.quirks import Quirks
from rkagent_server.agent.settings import DEFAULT_CONTEXT, Settings
from rkagent_server.agent.tools.registry import Entry
from rkagent_server.agent.trace import Recorder
from rkagent_server.agent.understanding.router import Router
from rkagent_server.agent.verdict import Evidence, Verdict
from rkagent_server.values.text import well_formed


class State(Enum):
    ACT = auto()  # tools are offered
    ANSWER = auto()  # none are offered, and nothing runs
    DONE = auto()


class Agent:
    """One conversation, one request at a time."""

    def __init__(
        self, model: Model, registry: dict[str, Entry], settings: Settings, recorder: Recorder
    ) -> None:
        self.model = model
        self.registry = registry
        self.settings = settings
        self.recorder = recorder
        self.memory = Memory({name for name, entry in registry.items() if entry.own_words})
        self._router = Router(list(registry.values()))

    async def ask(
        self, question: str, front: Frontend, tools: Sequence[Entry] | None = None
    ) -> Outcome:
        """Carry out a request. Cancelling stops all of it, and `front` still sees the outcome."""
        question = well_formed(question).strip()
        offered = self._router.route(question) if tools is None else tools
        return await _Request(self, question, offered, front).run()

    def forget(self) -> None:
        self.memory.clear()
        self._router.forget()


class _Request:
    def __init__(
        self, agent: Agent, question: str, offered: Sequence[Entry], front: Frontend
    ) -> None:
        self._agent = agent
        self._settings = agent.settings
        self._offered = offered
        self._front = front
        self._turn = Turn(question)
        self._gate = Gate(offered, agent.settings)
        self._quirks = Quirks(agent.settings)
        self._executor = Executor(self._gate, self._show, self._confirm)
        self._health = Health("absent")
        self._clock = asyncio.timeout(None)
        self._started = time.monotonic()
        self._tokens = Tokens()
        self._reply = Reply()
        self._steps = 0
        self._action_rounds = 0
        self._dropped_calls = False

    async def run(self) -> Outcome:
        self._agent.recorder.begin(self._turn.question, [entry.name for entry in self._offered])
        try:
            self._health = await wait_until_ready(self._agent.model, self._show)
            self._quirks.model = self._health.model
            async with self._clock:
                self._clock.reschedule(asyncio.get_running_loop().time() + self._settings.timeout)
                state = State.ACT if self._offered else State.ANSWER
                while state is not State.DONE:
                    state = await self._advance(state)
        except TimeoutError:
            message = f"The request took more than {self._settings.timeout:g} s."
            return self._finish(("limit", "timeout", message))
        except LimitReached as limit:
            return self._finish(("limit", limit.reason, str(limit)))
        except Unavailable as error:
            return self._finish(("unavailable", error.reason, str(error)))
        except asyncio.CancelledError:
            self._finish(("stopped", "stopped", "Stopped."))
            raise
        evidence = Evidence(self._turn, self._reply, self._executor.changes, self._agent.registry)
        return self._finish(
            evidence.verdict(self._settings.max_tokens, bool(self._offered), self._dropped_calls)
        )

    async def _advance(self, state: State) -> State:
        try:
            return await (self._act() if state is State.ACT else self._answer())
        except Unavailable as error:
            if error.reason != BAD_OUTPUT:
                raise
            if self._turn.rounds and self._quirks.switch_to_fresh_answers():
                return State.ANSWER
            if state is State.ACT:
                raise
            # With no tools on offer, the daemon reports a call as bad output. It is still a call.
            self._dropped_calls = True
            return State.DONE

    async def _act(self) -> State:
        # Judged before the calls run: those of one reply were all chosen without their results.
        after_output = self._agent.memory.holds_outside_text or any(
            action.ran for action in self._turn.actions
        )
        calls = (await self._generate(self._offered)).calls
        if not calls:
            return State.DONE
        changes_before = len(self._executor.changes)
        self._turn.rounds.append([])
        if self._settings.first_call_only and len(calls) > 1:
            calls, self._dropped_calls = calls[:1], True
        for call in calls:
            self._take_step()
            await self._executor.execute(call, after_output=after_output)
        return self._after(self._turn.rounds[-1], self._executor.changes[changes_before:])

    def _after(self, actions: Sequence[Action], changes: Sequence[Action]) -> State:
        # A failure that is owed another try does not use up the round.
        owed = {entry.name for entry in self._offered if entry.traits.retry_advice}
        self._action_rounds += any(a.tool not in owed or a.status != "failed" for a in changes)
        trusts_one_round = self._settings.first_call_only or self._quirks.answers_afresh
        enough = (
            self._action_rounds >= self._settings.action_rounds
            or any(a.status == "declined" or a.code == REPEATED for a in actions)
            or any(map(self._gate.is_spent, self._offered))
            or (trusts_one_round and all(a.status == "ok" for a in actions))
        )
        return State.ANSWER if enough else State.ACT

    async def _answer(self) -> State:
        await self._generate(())
        return State.DONE

    async def _generate(self, offered: Sequence[Entry]) -> Reply:
        self._take_step()
        settings = self._settings
        context = settings.context or self._health.context or DEFAULT_CONTEXT
        budget = int(context * settings.context_share)
        tools = [prompts.tool_definition(entry) for entry in offered]
        if not tools and self._turn.rounds and self._quirks.answers_afresh:
            messages = prompts.fresh_answer(self._turn, budget)
        else:
            messages = prompts.conversation(self._agent.memory, self._turn, tools, budget)
        body = request_body(self._health.model, messages, tools, settings)
        reply = self._reply = Reply()
        started = time.monotonic()
        try:
            await self._agent.model.complete(body, settings.silence_timeout, reply, self._show)
        finally:
            self._tokens += reply.tokens
            self._quirks.seen_to_copy |= reply.reasoned
            self._agent.recorder.reply(body, reply, time.monotonic() - started)
        return reply

    def _take_step(self) -> None:
        if self._steps >= self._settings.max_steps:
            raise LimitReached("steps", f"The request took more than {self._steps} steps.")
        self._steps += 1

    async def _confirm(self, request: Confirmation) -> bool:
        """Ask the person. The clock stands still while they decide."""
        now = asyncio.get_running_loop().time
        left = (self._clock.when() or now()) - now()
        self._clock.reschedule(None)
        allowed = await self._front.confirm(request)
        self._clock.reschedule(now() + left)
        return allowed

    def _show(self, event: Event) -> None:
        if isinstance(event, Action):
            self._turn.rounds[-1].append(event)
            self._agent.recorder.action(event)
        self._front.show(event)

    def _finish(self, verdict: Verdict) -> Outcome:
        answer = self._reply.text.strip()
        seconds = round(time.monotonic() - self._started, 3)
        actions = tuple(self._turn.actions)
        outcome = Outcome(self._turn.question, *verdict, answer, actions, self._tokens, seconds)
        if answer or actions:
            self._turn.answer = answer or outcome.message or "Done."
            self._agent.memory.add(self._turn)
        self._agent.recorder.end(outcome)
        self._front.show(outcome)
        return outcome
