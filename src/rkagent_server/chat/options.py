"""The operator's choices that hold for every request."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ChatOptions:
    trim: bool
    shorten_tools: bool
    always_pause: bool  # whatever a pause has been timed to cost
    thinking_budget: int
    tool_system_text: str | None  # None for the built-in one
    aliases: Mapping[str, str]
    client_runs_tags: bool  # it runs whatever stands between call tags in a reply's text
    bad_outputs: Path | None
