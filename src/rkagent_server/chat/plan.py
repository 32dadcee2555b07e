"""All that can be done for a request before it has the model: check, render and fit."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from rkagent_server.calls.markers import CALL_OPENERS
from rkagent_server.calls.steering import CallSteering
from rkagent_server.calls.toolset import Toolset, compile_schema
from rkagent_server.chat.model import ChatModel, ChatOptions
from rkagent_server.prompt import fitting
from rkagent_server.prompt.compact import TOOL_SYSTEM_TEXT
from rkagent_server.prompt.formats import Rendered
from rkagent_server.prompt.turns import has_tool_history
from rkagent_server.values.conversation import Conversation, Message
from rkagent_server.values.errors import ContextOverflow

_REPLAYED_THOUGHT = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_MOST_CHARACTERS_A_TOKEN = 32
_USUAL_CHARACTERS_A_TOKEN = 4


def _characters(messages: Sequence[Message]) -> int:
    return sum(len(m.content) + sum(len(str(c.arguments)) for c in m.calls) for m in messages)


class Plan:
    def __init__(self, conversation: Conversation, model: ChatModel, options: ChatOptions) -> None:
        """Raise BadRequest."""
        self.conversation, self.model, self.options = conversation, model, options
        choice = conversation.tool_choice
        allowed = () if choice == "none" else conversation.allowed_tools or None
        self.tools = Toolset(conversation.tools, allowed, options.aliases)
        self.call_required = choice == "required"
        self.after_result = conversation.messages[-1].role == "tool"
        self.reply_schema = None
        if conversation.reply_schema is not None and not self.call_required:
            self.reply_schema = compile_schema(conversation.reply_schema, "response_format")
        self.parses_calls = self._parses_calls()
        self.messages = self._with_default_system(conversation.messages)
        self.dropped = 0
        self.first = self._fit(1.0)

    @property
    def surely_fits(self) -> bool:
        return self.first.length.most + fitting.RESERVED_TOKENS <= self.model.info.context

    def trim_further(self, overflow: ContextOverflow) -> None:
        """The runtime has counted more than was estimated. Raise if nothing more can go."""
        before = self.dropped
        if self.options.trim:
            self.first = self._fit(self.first.length.likely / overflow.tokens)
        if self.dropped == before:
            raise overflow

    def render(
        self,
        extra: Sequence[Message] = (),
        *,
        with_tools: bool = True,
        thinking: bool | None = None,
        start: str = "",
    ) -> Rendered:
        return self._render([*self.messages, *extra], with_tools, thinking, start)

    def _render(
        self,
        messages: Sequence[Message],
        with_tools: bool = True,
        thinking: bool | None = None,
        start: str = "",
    ) -> Rendered:
        # A named choice still shows every tool, which keeps the cached prefix.
        tools = self.conversation.tools if with_tools and self.tools.callable else ()
        thinking = self.conversation.thinking if thinking is None else thinking
        note = self._note(with_tools)
        messages = [*messages, Message("user", note)] if note else messages
        return self.model.format.render(messages, tools, thinking, start)

    def call_steering(self, rendered: Rendered) -> CallSteering | None:
        if self.model.steering and rendered.style is not None and self.tools.callable:
            return CallSteering(self.tools, rendered.style, after_result=self.after_result)
        return None

    def _note(self, with_tools: bool) -> str:
        """It goes at the end, where it costs no cached prefix."""
        names = " or ".join(self.tools.callable)
        narrowed = 0 < len(self.tools.callable) < len(self.tools.schemas)
        if with_tools and self.call_required and narrowed:
            return f"Call {names} now."
        if with_tools and self.call_required and not self.model.steering:
            return "Reply with a tool call."
        if self.reply_schema is None:
            return f"Of the tools, use only {names}." if with_tools and narrowed else ""
        lead = "When you answer without a tool, reply" if self.tools.callable else "Reply"
        if self.conversation.reply_schema == {"type": "object"}:
            return f"{lead} with one JSON object only."
        schema = json.dumps(self.conversation.reply_schema, ensure_ascii=False)
        return f"{lead} with JSON only, valid against this schema: {schema}"

    def _fit(self, scale: float) -> Rendered:
        context = self.model.info.context
        if self.options.trim:
            room = context - min(self.conversation.sampling.max_tokens, context // 4)
            kept = fitting.trim(
                self.messages, self._length, int((room - fitting.RESERVED_TOKENS) * scale)
            )
            self.dropped += len(self.messages) - len(kept)
            self.messages = kept
        characters = _characters(self.messages)
        if characters > context * _MOST_CHARACTERS_A_TOKEN:  # spare the work of rendering it
            raise ContextOverflow(characters // _USUAL_CHARACTERS_A_TOKEN, context, estimated=True)
        rendered = self.render()
        least, likely, most = rendered.length
        if least + fitting.RESERVED_TOKENS > context:
            raise ContextOverflow(likely, context, estimated=least != most)
        return rendered

    def _length(self, messages: Sequence[Message]) -> int:
        fewest = _characters(messages) // _MOST_CHARACTERS_A_TOKEN
        # Trimming tries many lengths, and must not tokenize megabytes for each.
        return fewest if fewest > self.model.info.context else self._render(messages).length.likely

    def _with_default_system(self, messages: Sequence[Message]) -> list[Message]:
        kept = [
            replace(m, content=_REPLAYED_THOUGHT.sub("", m.content)) if m.role == "assistant" else m
            for m in messages
        ]
        text = self.options.tool_system_text
        text = TOOL_SYSTEM_TEXT if text is None else text
        uses_tools = self.conversation.tools or has_tool_history(kept)
        if text and uses_tools and not any(message.role == "system" for message in kept):
            return [Message("system", text), *kept]
        return kept

    def _parses_calls(self) -> bool:
        if self.reply_schema is not None and not self.tools.callable:
            return False
        messages = self.conversation.messages
        if self.conversation.tools or has_tool_history(messages) or self.options.calls_as_text:
            return True
        # A client that offers no tools but speaks of the tags wants to read them itself.
        return not any(tag in m.content for m in messages for tag in (*CALL_OPENERS, "<tool>"))
