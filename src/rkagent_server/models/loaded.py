"""What a load gives."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rkagent_server.engine.backend import ModelInfo, Splice
from rkagent_server.engine.runner import Runner
from rkagent_server.prompt.formats import ChatFormat


@dataclass(frozen=True)
class ModelProfile:
    """All that is needed to plan a request. It holds no weights, and any thread may use it."""

    info: ModelInfo
    format: ChatFormat
    can_splice: bool  # a run can be paused, and given text in place of its last token
    splice_ids: bool
    loaded_at: float = field(default_factory=time.monotonic)  # tells two loads of one spec apart

    def splice(self, text: str) -> Splice:
        tokenizer = self.format.tokenizer if self.splice_ids else None
        return Splice(text, tuple(tokenizer.encode(text)) if tokenizer else None)


@dataclass(frozen=True)
class LoadedModel:
    profile: ModelProfile
    runner: Runner  # for the worker thread only
    domains: range = range(0)  # the NPU's IOMMU domains that it takes

    @property
    def alive(self) -> bool:
        return self.runner.backend.alive

    def idle_work(self) -> Callable[[], None] | None:
        return self.runner.prefixes.save_one if self.runner.prefixes.wants_to_save else None

    def close(self) -> None:
        self.runner.close()
