"""The whole conversation as one prompt, templated here, for the runtime's raw mode."""

from collections.abc import Sequence
from dataclasses import replace

from rkagent_server.prompt import turns
from rkagent_server.prompt.abilities import probe
from rkagent_server.prompt.escaping import Escaper
from rkagent_server.prompt.estimates import Length, estimate
from rkagent_server.prompt.formats import COMMON_END_MARKERS, Rendered
from rkagent_server.prompt.jinja import JinjaTemplate, TemplateRefused
from rkagent_server.prompt.layout import Layout
from rkagent_server.values.conversation import Message, Prompt, TemplateSource, Tool
from rkagent_server.values.errors import BadRequest

_STAND_IN = "\0first words\0"  # no escaped text holds a NUL
_R1_OPENER = "<｜Assistant｜>"


class RawFormat:
    raw = True

    def __init__(self, source: TemplateSource, description: str, *, send_ids: bool) -> None:
        self.description = description
        self.tokenizer = source.tokenizer
        self.send_ids = send_ids
        self._source = source
        self._template = JinjaTemplate(source)
        self._can = probe(self._template)
        self._escaper = Escaper(source.tokenizer.control_tokens if source.tokenizer else ())
        self._always_thinks = _R1_OPENER in self._can.opener[False] or _opens_thought(
            self._can.opener[False]
        )
        self.thinks = self._always_thinks or self._can.opener[True] != self._can.opener[False]
        turn_end = self._can.turn_end.strip()
        is_marker = turn_end.startswith("<") and turn_end not in self._can.opener[False]
        self.end_markers = COMMON_END_MARKERS.union(
            source.end_tokens, [turn_end] if is_marker else []
        )

    def verbatim(self, text: str) -> Rendered:
        return Rendered(*self._encode(text))

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        thinking: bool,
        start: str = "",
        begun: str = "",
    ) -> Rendered:
        system, rest = turns.split_system([self._escaper.message(m) for m in messages])
        offered = [self._escaper.tool(tool) for tool in tools]
        rest = turns.link_results(rest)
        tag = "<think>" if begun and thinking else ""
        begun = tag + self._escaper.message(Message("assistant", begun.removeprefix(tag))).content
        refusal = None
        # A template may raise on what its model never saw: two calls at once, an odd schema.
        in_words = replace(self._can, past_calls=False)
        for can in (self._can, in_words, replace(in_words, tools=None)):
            layout = Layout(can, system, offered, self._always_thinks)
            try:
                return self._finish(layout, rest, thinking, begun, start)
            except TemplateRefused as error:
                refusal = error
        raise BadRequest(f"The model's chat template refused this: {refusal}", param="messages")

    def _finish(
        self, layout: Layout, rest: list[Message], thinking: bool, begun: str, start: str
    ) -> Rendered:
        text = self._template.render(*layout.arrange(rest), thinking)
        opener = self._can.opener[thinking]
        if rest and rest[-1].role == "tool" and not text.endswith(opener):
            text = text.removesuffix(self._can.turn_end) + self._can.turn_end + opener
        if self._always_thinks and text.endswith(_R1_OPENER):
            text += "<think>\n"
        if not thinking and _opens_thought(text):
            text += "\n</think>\n\n"
        goes_on_thinking = bool(begun) and thinking
        if goes_on_thinking and _opens_thought(text):
            text = text.rstrip().removesuffix("<think>")
        text += begun + start
        in_thought = (goes_on_thinking and not start) or _opens_thought(text)
        prompt, length = self._encode(text)
        sample = self._template.render(*layout.arrange([Message("user", _STAND_IN)]), thinking)
        shared = sample.partition(_STAND_IN)[0]
        shared = shared[: self._escaper.last_control_end(shared)]
        if shared and text.startswith(shared):
            prompt = replace(prompt, prefix=self._encode(shared)[0])
        return Rendered(prompt, length, layout.style, in_thought)

    def _encode(self, text: str) -> tuple[Prompt, Length]:
        bos = self._source.bos_token if self._source.adds_bos else ""
        text = text.removeprefix(bos)  # text input gains it again
        if self.tokenizer is None:
            length = estimate(bos + text)
            return Prompt(text, longest=length.most, likely=length.likely), length
        ids = tuple(self.tokenizer.encode(bos + text))
        prompt = Prompt(text, ids if self.send_ids else None, len(ids))
        return prompt, Length(len(ids), len(ids), len(ids))


def _opens_thought(text: str) -> bool:
    return text[-16:].rstrip().endswith("<think>")
