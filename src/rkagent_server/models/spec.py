"""Which model to load, and how."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from rkagent_server.settings import Settings
from rkagent_server.values.conversation import Sampling
from rkagent_server.values.text import well_formed


@dataclass(frozen=True)
class ModelSpec:
    """All that a load depends on, so two equal specs give the same model."""

    source: str  # a file, a folder or hf:REPO
    backend: Literal["rkllm", "cpu"]
    library: Path | None
    runtime_version: str | None
    context: int
    threads: int | None
    template: str
    tokenizer: str | None
    input: str
    steering: str
    sampling: Sampling  # for a runtime that fixes it at the load
    snapshot_folder: Path
    snapshot_bytes: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            source=settings.model or "",
            backend="rkllm" if settings.uses_npu else "cpu",
            library=settings.library,
            runtime_version=settings.runtime_version,
            context=settings.context,
            threads=settings.threads,
            template=settings.template,
            tokenizer=settings.tokenizer,
            input=settings.input,
            steering=settings.steering,
            sampling=settings.sampling,
            snapshot_folder=settings.snapshot_folder,
            snapshot_bytes=settings.cache_size * 2**20,
        )

    @property
    def path(self) -> Path:
        return Path(self.source).expanduser()

    @property
    def name(self) -> str:
        """The name in replies. It is known before the load, so it is the same in all of them."""
        name = os.path.basename(os.path.abspath(self.source.removeprefix("hf:")))  # noqa: PTH100, PTH119
        return well_formed(name.removesuffix(".rkllm").removesuffix(".gguf"))
