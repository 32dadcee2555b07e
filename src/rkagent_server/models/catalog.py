"""The models that a daemon offers, and which of them a request's `model` means."""

import os
from dataclasses import replace
from pathlib import Path

from rkagent_server.models.spec import ModelSpec
from rkagent_server.models.store import default_store, list_models
from rkagent_server.settings import Settings
from rkagent_server.values.errors import BadRequest, Refusal

_NO_PREFERENCE = ("", "default")
_NAMES_SHOWN = 50


def with_default_store(settings: Settings) -> Settings:
    """Where no model is named at all, take those that `rkagent pull` has brought."""
    if settings.model or settings.models or not list_models(default_store()):
        return settings
    return settings.model_copy(update={"models": default_store()})


class Catalog:
    """With a store, each method reads the folder anew, so keep them off the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._store, self._aliases = settings.models, settings.model_alias
        self._given = ModelSpec.of(settings)
        self.default = self._as_stored(self._given) if settings.model else None
        self.embedding: ModelSpec | None = None
        if settings.embedding_model:
            self.embedding = self._as_stored(ModelSpec.of_embedding_model(settings))

    def all(self) -> dict[str, ModelSpec]:
        """Every model by its name: the default one first, and those for embeddings last."""
        common = self._given.without_own_flags()
        specs = {name: common.for_file(name, path) for name, path in self._stored().items()}
        named = {spec.name: spec for spec in (self.embedding, self.default) if spec}
        return dict(sorted((named | specs | named).items(), key=lambda item: item[1].embeds))

    def aliases(self) -> dict[str, ModelSpec]:
        """The names of --model-alias that lead to a model."""
        specs = self.all()
        return {alias: specs[name] for alias, name in self._aliases.items() if name in specs}

    def find(self, asked: str) -> ModelSpec:
        """The model that replies to a request. With no store, every name means the one model."""
        if self._store is None and self.default is not None:
            return self.default
        spec = self.find_any(asked)
        if spec.embeds:
            message = f"{spec.name} is an embedding model, and writes no replies."
            raise BadRequest(message, param="model", code="wrong_kind_of_model")
        return spec

    def find_embedder(self, asked: str) -> ModelSpec:
        """The model that embeds for a request. With no store, every name means the one model."""
        if self._store is None or asked.removesuffix(":latest") in _NO_PREFERENCE:
            spec = self.embedding or next((s for s in self.all().values() if s.embeds), None)
        else:
            spec = self.find_any(asked)
        if spec is None or not spec.embeds:
            fault = f"{spec.name} is not an" if spec else "This daemon has no"
            message = f"{fault} embedding model. Name one with --embedding-model."
            raise BadRequest(message, param="model", code="wrong_kind_of_model")
        return spec

    def find_any(self, asked: str) -> ModelSpec:
        """The model of that name, of either kind, or a 404."""
        specs, plain = self.all(), asked.removesuffix(":latest")
        name = self._aliases.get(asked) or self._aliases.get(plain) or plain
        alike = [spec for key, spec in specs.items() if key.casefold() == name.casefold()]
        if spec := specs.get(name) or specs.get(asked) or (alike[0] if len(alike) == 1 else None):
            return spec
        if (name in _NO_PREFERENCE or self._store is None) and specs:
            return next(iter(specs.values()))
        shown = ", ".join(list(specs)[:_NAMES_SHOWN]) + ", …" * (len(specs) > _NAMES_SHOWN)
        offer = f"The models are: {shown}." if specs else "There are none: `rkagent pull` gets one."
        message = f"There is no model named {name[:200]!r}. {offer}"
        raise Refusal(404, "model_not_found", message, param="model")

    def _as_stored(self, given: ModelSpec) -> ModelSpec:
        """A flag may give a name in the store, or the path of a file that lies there."""
        given_path = os.path.realpath(given.path)
        for name, path in self._stored().items():
            if name == given.source or os.path.realpath(path) == given_path:
                return replace(given.for_file(name, path), embeds=given.embeds)
        return given

    def _stored(self) -> dict[str, Path]:
        return list_models(self._store) if self._store else {}
