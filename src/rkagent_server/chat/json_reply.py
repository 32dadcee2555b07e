"""A `response_format` reply, held until it is valid."""

import json
import re

from rkagent_server.calls.brackets import Brackets
from rkagent_server.calls.coercion import coerce, types_of
from rkagent_server.calls.literals import may_be_cut_number, read_literal
from rkagent_server.schemas.schema import Schema

_FENCE = re.compile(r"^```[a-z]*|```$")


class JsonReply:
    """Words and a code fence around an object or an array are dropped."""

    def __init__(self, schema: Schema) -> None:
        self.complete = False
        self._schema = schema
        types = types_of(schema.resolve(schema.root)) or {"object", "array"}
        self._openers = "{" * ("object" in types) + "[" * ("array" in types)
        self._brackets = Brackets()
        self._before = self._body = ""

    @property
    def text(self) -> str:
        return self._body or self._before

    def push(self, text: str) -> None:
        for char in text:
            if self.complete:
                return
            if self._body or char in self._openers:
                self._body += char
                self.complete = self._brackets.length(self._body) is not None
            else:
                self._before += char

    def valid_text(self) -> str:
        """The reply as valid JSON, or a ValueError that tells the model what is wrong."""
        text = _FENCE.sub("", self.text.strip()).strip()
        try:
            if self._brackets.in_string or not text or may_be_cut_number(text):
                raise ValueError("it is not finished")
            value = read_literal(text)
        except ValueError as error:
            raise ValueError(f"the reply is not JSON: {error}") from None
        if self._schema.problem(value) is not None:
            value = coerce(value, self._schema.root, self._schema)
        if problem := self._schema.problem(value):
            raise ValueError(f"the JSON does not match the schema: {problem}")
        return json.dumps(value, ensure_ascii=False)
