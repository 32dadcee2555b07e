"""How the loop behaves. Imported to build the command line, so it imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_BASE_URL = "http://127.0.0.1:8080/v1"
DEFAULT_CONTEXT = 4096


@dataclass(frozen=True)
class Settings:
    max_steps: int = 10  # a step is one reply of the model, or one call
    max_repeats: int = 0
    silence_timeout: float = 30
    timeout: float = 180
    context: int | None = None  # None asks the server
    context_share: float = 0.8
    max_tokens: int = 512  # 102 s at a board's 5 tokens a second: a call and an answer fit in time
    action_rounds: int = 1
    first_call_only: bool = False
    fresh_answer: Literal["auto", "on", "off"] = "auto"
    think: bool = False
    allow: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Thresholds:
    memory: float = 90
    temperature: float = 85
    load: float = 2
    disk: float = 90
