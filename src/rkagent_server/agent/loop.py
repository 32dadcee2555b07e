"""The loop: plan, act while that is allowed, try again what was missed, then answer."""

import asyncio
import time
from collections.abc import Sequence
from enum import Enum, auto

from rkagent_server.agent import prompts
from rkagent_server.agent.answers import Answers
from rkagent_server.agent.asking import Asker
from rkagent_server.agent.events import (
    Action,
    Answer,
    Confirmation,
    Event,
    Frontend,
    LimitReached,
    Outcome,
    Unavailable,
    Words,
)
from rkagent_server.agent.executor import Executor
from rkagent_server.agent.gate import REPEATED, Gate
from rkagent_server.agent.memory import Memory, Turn
from rkagent_server.agent.model import BAD_OUTPUT, Model, Reply
from rkagent_server.agent.settings import Settings
from rkagent_server.agent.tools.registry import Entry
from rkagent_server.agent.trace import Recorder
from rkagent_server.agent.understanding.plan import Plan, as_given
from rkagent_server.agent.understanding.router import Router
from rkagent_server.agent.understanding.support import UNSUPPORTED, Support
from rkagent_server.agent.verdict import Evidence, Verdict
from rkagent_server.values.conversation import ToolCall
from rkagent_server.values.text import well_formed


class State(Enum):
    ACT = auto()  # tools are offered
    RETRY = auto()  # each part that was missed is put to the model alone, once
    ANSWER = auto()  # no tools are offered, and nothing runs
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
        self.router = Router(registry)

    async def ask(
        self, question: str, front: Frontend, tools: Sequence[Entry] | None = None
    ) -> Outcome:
        """Carry out a request. Cancelling stops all of it, and `front` still sees the outcome.

        `tools` are for a question that a program wrote, whose words are then not read.
        """
        question = well_formed(question).strip()
        try:
            plan = await self.router.plan(question) if tools is None else as_given(tools)
        except asyncio.CancelledError:
            _Request(self, question, as_given(()), front).stop()
            raise
        return await _Request(self, question, plan, front).run()

    def forget(self) -> None:
        self.memory.clear()
        self.router.forget()


class _Request:
    def __init__(self, agent: Agent, question: str, plan: Plan, front: Frontend) -> None:
        self._agent = agent
        self._settings = agent.settings
        self._plan = plan
        self._front = front
        self._turn = Turn(question, prompts.hint(plan.parts))
        self._gate = Gate(plan.tools, agent.settings)
        self._support = Support(plan, agent.router.present)
        self._executor = Executor(self._gate, self._show, self._confirm, self._support)
        self._asker = Asker(agent.model, agent.settings, agent.recorder)
        self._clock = asyncio.timeout(None)
        self._started = time.monotonic()
        self._words = ""  # the model's, from its last reply with no call
        self._streams = False  # whether they are shown as they come
        self._steps = 0
        self._action_rounds = 0
        self._dropped_calls = False
        agent.recorder.begin(question, [entry.name for entry in plan.tools])

    async def run(self) -> Outcome:
        try:
            if self._plan.needs_model:
                await self._asker.wait(self._show)
                await self._converse()
        except TimeoutError:
            message = f"The request took more than {self._settings.timeout:g} s."
            return self._finish(("limit", "timeout", message))
        except LimitReached as limit:
            return self._finish(("limit", limit.reason, str(limit)))
        except Unavailable as error:
            return self._finish(("unavailable", error.reason, str(error)))
        except asyncio.CancelledError:
            self.stop()
            raise
        return self._finish(None)

    def stop(self) -> None:
        self._finish(("stopped", "stopped", "Stopped."))

    async def _converse(self) -> None:
        async with self._clock:
            self._clock.reschedule(asyncio.get_running_loop().time() + self._settings.timeout)
            state = State.ACT if self._plan.tools else State.ANSWER
            while state is not State.DONE:
                state = await self._advance(state)

    async def _advance(self, state: State) -> State:
        steps = {State.ACT: self._act, State.RETRY: self._retry, State.ANSWER: self._answer}
        try:
            return await steps[state]()
        except Unavailable as error:
            if error.reason != BAD_OUTPUT:
                raise
            if state is State.RETRY:
                return self._wrap_up()
            if self._turn.rounds and self._asker.quirks.switch_to_fresh_answers():
                return State.RETRY if state is State.ACT else State.ANSWER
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
        if not (calls := (await self._generate(self._plan.tools)).calls):
            return State.RETRY
        changes_before = len(self._executor.changes)
        await self._carry_out(calls, after_output=after_output)
        return self._after(self._turn.rounds[-1], self._executor.changes[changes_before:])

    def _after(self, actions: Sequence[Action], changes: Sequence[Action]) -> State:
        # A failure that is owed another try does not use up the round.
        owed = {entry.name for entry in self._plan.tools if entry.traits.retry_advice}
        self._action_rounds += any(a.tool not in owed or a.status != "failed" for a in changes)
        trusts_one_round = self._settings.first_call_only or self._asker.quirks.answers_afresh
        enough = (
            self._action_rounds >= self._settings.action_rounds
            or self._plan.is_under_way
            or any(a.status == "declined" or a.code in (REPEATED, UNSUPPORTED) for a in actions)
            or any(map(self._gate.is_spent, self._plan.tools))
            or (trusts_one_round and all(a.status == "ok" for a in actions))
        )
        return State.RETRY if enough else State.ACT

    async def _retry(self) -> State:
        is_limited = self._settings.first_call_only and self._executor.done
        for part in [] if is_limited else self._plan.worth_a_retry:
            if part.is_served:
                continue
            self._take_step()
            # This prompt holds no result and no history, so no output can have steered the call.
            alone = Turn(prompts.restated(part, self._agent.registry), prompts.hint([part]))
            reply = await self._asker.ask(Memory(()), alone, part.tools, self._show_progress)
            if reply.calls:
                self._words = ""
                await self._carry_out(reply.calls, after_output=False)
        return self._wrap_up()

    def _wrap_up(self) -> State:
        explains = any(done.needs_explaining for done in self._executor.done)
        has_more = self._plan.wants_words or explains
        return State.ANSWER if has_more and not self._words else State.DONE

    async def _answer(self) -> State:
        self._dropped_calls |= bool((await self._generate(())).calls)
        return State.DONE

    async def _carry_out(self, calls: Sequence[ToolCall], *, after_output: bool) -> None:
        self._turn.rounds.append([])
        if self._settings.first_call_only and len(calls) > 1:
            calls, self._dropped_calls = calls[:1], True
        for call in calls:
            self._take_step()
            await self._executor.execute(call, after_output=after_output)

    async def _generate(self, offered: Sequence[Entry]) -> Reply:
        self._take_step()
        # Where something was to be done, the words wait until they can be held against it.
        self._streams = self._answers().is_all_the_models
        show = self._show if self._streams else self._show_progress
        self._asker.reply = Reply()
        try:
            return await self._asker.ask(self._agent.memory, self._turn, offered, show)
        finally:
            reply = self._asker.reply
            self._words = "" if reply.calls and offered else reply.text.strip()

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

    def _show_progress(self, event: Event) -> None:
        if not isinstance(event, Words):
            self._show(event)

    def _answers(self) -> Answers:
        return Answers(self._plan, self._executor.done, self._support.unsaid)

    def _finish(self, verdict: Verdict | None) -> Outcome:
        """End with this verdict, or else with the one that the evidence gives."""
        turn, done = self._turn, self._executor.done
        ours, words = self._answers().told(self._words, is_cut_short=verdict is not None)
        if ours:
            self._front.show(Answer(ours))
        if words and not self._streams:
            self._front.show(Words(words))
        answer = "\n".join(filter(None, (ours, words)))
        if verdict is None:
            evidence = Evidence(turn, self._plan, self._executor.changes, self._agent.registry)
            is_cut = bool(words) and self._asker.reply.finish == "length"
            cut_at = self._settings.max_tokens if is_cut else None
            verdict = evidence.verdict(bool(ours), bool(words), cut_at, self._dropped_calls)
        seconds = round(time.monotonic() - self._started, 3)
        actions = tuple(turn.actions)
        outcome = Outcome(turn.question, *verdict, answer, actions, self._asker.tokens, seconds)
        if answer or actions:
            turn.answer = answer or outcome.message or "Done."
            self._agent.memory.add(turn)
        changes = [each.result for each in done if each.is_change and each.action.status == "ok"]
        self._agent.router.note_results(changes, ran=bool(done))
        self._agent.recorder.end(outcome)
        self._front.show(outcome)
        return outcome
