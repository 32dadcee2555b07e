"""The loaded model and the operator's choices, as `chat` sees them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rkagent_server.engine.backend import ModelInfo, Splice
from rkagent_server.values.conversation import Sampling

if TYPE_CHECKING:
    from rkagent_server.prompt.formats import ChatFormat


@dataclass(frozen=True)
class ChatOptions:
    sampling: Sampling = field(default_factory=Sampling)
    trim: bool = False
    thinking_budget: int = 1024
    tool_system_text: str | None = None  # None for the built-in one
    aliases: Mapping[str, str] = field(default_factory=dict)
    calls_as_text: bool = False
    bad_outputs: Path | None = None


@dataclass(frozen=True)
class ChatModel:
    info: ModelInfo
    format: ChatFormat
    steering: bool = False
    splice_ids: bool = False

    def splice(self, text: str) -> Splice:
        tokenizer = self.format.tokenizer if self.splice_ids else None
        return Splice(text, tuple(tokenizer.encode(text)) if tokenizer else None)
