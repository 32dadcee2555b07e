"""A request to /v1/responses. Nothing is stored, so it must hold the whole conversation."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from rkagent_server.routes.openai import wire
from rkagent_server.routes.openai.wire import Wire, unsupported
from rkagent_server.values import limits
from rkagent_server.values.conversation import Conversation, Json, Message, Tool
from rkagent_server.values.errors import BadRequest

_SEND_IT_ALL = "nothing is stored here, so send the whole conversation in input"


class InputItem(wire.PastCall):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: wire.Content = ""
    call_id: str = ""
    output: wire.Content = ""


class ResponsesTool(Wire):
    type: str = "function"
    name: wire.ToolName | None = None
    description: str = ""
    parameters: Json = Field(default_factory=dict)

    def tool(self, param: str) -> Tool:
        if self.type != "function":
            why = f"this daemon runs nothing, so offer {self.type[:40]} as a function that you run"
            raise unsupported(f"{param}.type", why)
        if self.name is None:
            raise BadRequest(f"{param}.name is required, beside its type.", param=f"{param}.name")
        return wire.Function.model_validate(self.model_dump()).tool()


class ResponsesToolChoice(Wire):
    type: Literal["function", "allowed_tools"] = "function"
    name: str = ""
    mode: Literal["auto", "required"] = "auto"
    tools: list[ResponsesTool] = Field([], max_length=limits.TOOLS, fail_fast=True)


class TextFormat(Wire):
    type: Literal["text", "json_object", "json_schema"] = "text"
    definition: Json | None = Field(None, alias="schema")


class TextOptions(Wire):
    format: TextFormat | None = None


class ResponsesRequest(wire.Generation):
    input: str | Annotated[list[InputItem], Field(max_length=limits.MESSAGES, fail_fast=True)] = (
        Field(examples=["Hello"])
    )
    instructions: str = ""
    max_output_tokens: wire.MaxTokens | None = None
    tools: list[ResponsesTool] = Field([], max_length=limits.TOOLS, fail_fast=True)
    tool_choice: wire.ChoiceMode | ResponsesToolChoice = "auto"
    text: TextOptions | None = None
    previous_response_id: str = ""
    stored_conversation: Any = Field(None, alias="conversation")
    prompt: Any = None
    background: bool = False

    def conversation(self, defaults: wire.Defaults) -> Conversation:
        self._refuse_stored_state()
        messages = self._messages()
        if not messages:
            raise BadRequest("input must hold at least one message.", param="input")
        system = [Message("system", self.instructions)] if self.instructions else []
        conversation = self.start(
            system + messages, defaults, max_output_tokens=self.max_output_tokens
        )
        if form := self.text and self.text.format:
            schema = wire.reply_schema(form.type, form.definition, "text.format")
            conversation = replace(conversation, reply_schema=schema)
        tools = [tool.tool(f"tools[{index}]") for index, tool in enumerate(self.tools)]
        return wire.with_tools(conversation, tools, *self._choice())

    def _choice(self) -> tuple[wire.ChoiceMode, list[str]]:
        choice = self.tool_choice
        if isinstance(choice, str):
            return choice, []
        if choice.type == "function":
            return "required", [choice.name]
        names = [tool.name or "" for tool in choice.tools]
        return choice.mode if names else "none", names

    def _messages(self) -> list[Message]:
        if isinstance(self.input, str):
            return [Message("user", self.input)] if self.input else []
        messages: list[Message] = []
        for index, item in enumerate(self.input):
            param = f"input[{index}]"
            if item.type == "message" and item.role:
                role = "system" if item.role == "developer" else item.role
                messages.append(Message(role, wire.text_of(item.content, f"{param}.content")))
            elif item.type == "function_call":
                joins = messages and messages[-1].role == "assistant"
                turn = messages.pop() if joins else Message("assistant")
                messages.append(replace(turn, calls=(*turn.calls, item.call(item.call_id))))
            elif item.type == "function_call_output":
                output = wire.text_of(item.output, f"{param}.output")
                messages.append(Message("tool", output, call_id=item.call_id))
            elif item.type == "message":
                raise BadRequest(f"{param}.role is required.", param=f"{param}.role")
            elif item.type == "item_reference":
                raise unsupported(param, f"{_SEND_IT_ALL}, and set store to false")
            elif item.type != "reasoning":
                raise unsupported(
                    f"{param}.type", "send messages, function calls and their outputs"
                )
        return messages

    def _refuse_stored_state(self) -> None:
        if self.previous_response_id:
            raise unsupported("previous_response_id", _SEND_IT_ALL)
        if self.stored_conversation:
            raise unsupported("conversation", _SEND_IT_ALL)
        if self.prompt:
            raise unsupported("prompt", "nothing is stored here, so send its text as instructions")
        if self.background:
            raise unsupported("background", "nothing is stored here, so use stream instead")
