"""The Embedder on llama.cpp."""

from typing import TYPE_CHECKING

from rkagent_server.cpu.backend import as_load_errors, default_threads
from rkagent_server.cpu.sources import resolve
from rkagent_server.engine.backend import Embedded, Embedder, ModelInfo
from rkagent_server.values.errors import LoadError, RunError, TextTooLong

if TYPE_CHECKING:
    from rkagent_server.cpu.context import EmbeddingContext


class CpuEmbedder(Embedder):
    def __init__(self, model: str, *, context: int, threads: int | None = None) -> None:
        self._source, self._wanted_context, self._threads = model, context, threads
        self._context: EmbeddingContext | None = None
        self.fault: str | None = None

    def load(self) -> ModelInfo:
        with as_load_errors(self._source):
            import llama_cpp as llama

            from rkagent_server.cpu.context import EmbeddingContext
            from rkagent_server.cpu.model import Model

            name, path = resolve(self._source)
            model = Model(path)
        if model.pooling in (llama.LLAMA_POOLING_TYPE_NONE, llama.LLAMA_POOLING_TYPE_RANK):
            message = f"{name} is not an embedding model: it states no way to pool its tokens."
            raise LoadError(message, lasting=True)
        length = min(self._wanted_context, model.trained_context or self._wanted_context)
        self._context = EmbeddingContext(model, length, self._threads or default_threads())
        return ModelInfo(name, length, f"llama-cpp-python {llama.__version__}", fingerprint="")

    def embed(self, text: str, cut: bool) -> Embedded:
        context = self._context
        if context is None:
            raise RunError("The model is not loaded.")
        context.forget_abort()
        tokens = context.model.encode_for_embedding(text)
        if len(tokens) > context.length:
            if not cut:
                raise TextTooLong(len(tokens), context.length)
            end = tokens[-1:] if context.model.adds_end else []
            tokens = tokens[: context.length - len(end)] + end
        return Embedded(context.embed(tokens), len(tokens))

    def abort(self) -> None:
        if context := self._context:
            context.abort()

    def close(self) -> None:
        context, self._context = self._context, None
        if context:
            context.close()
