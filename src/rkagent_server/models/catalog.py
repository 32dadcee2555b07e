"""The models that a daemon offers, and which of them a request's `model` means."""

import os
from dataclasses import replace
from pathlib import Path

from rkagent_server.models.spec import ModelSpec
from rkagent_server.models.store import default_store, list_models
from rkagent_server.settings import Settings
from rkagent_server.values.errors import Refusal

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
        self.default: ModelSpec | None = self._given if settings.model else None
        # --model may be a name in the store, or the path of a file that lies there.
        given_path = os.path.realpath(self._given.path)
        for name, path in self._stored().items() if settings.model else ():
            if name == settings.model or os.path.realpath(path) == given_path:
                self.default = self._given.for_file(name, path)
                break

    def all(self) -> dict[str, ModelSpec]:
        """Every model by its name, with the default one first."""
        # These two flags describe --model, and would be wrong for any other.
        common = replace(self._given, template="auto", tokenizer=None)
        specs = {name: common.for_file(name, path) for name, path in self._stored().items()}
        default = {self.default.name: self.default} if self.default else {}
        return default | specs | default

    def aliases(self) -> dict[str, ModelSpec]:
        """The names of --model-alias that lead to a model."""
        specs = self.all()
        return {alias: specs[name] for alias, name in self._aliases.items() if name in specs}

    def find(self, asked: str) -> ModelSpec:
        """The model of that name, or a 404. With no store, every name means the one model."""
        if self._store is None and self.default is not None:
            return self.default
        specs, plain = self.all(), asked.removesuffix(":latest")
        name = self._aliases.get(asked) or self._aliases.get(plain) or plain
        alike = [spec for key, spec in specs.items() if key.casefold() == name.casefold()]
        if spec := specs.get(name) or specs.get(asked) or (alike[0] if len(alike) == 1 else None):
            return spec
        if name in _NO_PREFERENCE and specs:
            return next(iter(specs.values()))
        shown = ", ".join(list(specs)[:_NAMES_SHOWN]) + ", …" * (len(specs) > _NAMES_SHOWN)
        offer = f"The models are: {shown}." if specs else "There are none: `rkagent pull` gets one."
        message = f"There is no model named {name[:200]!r}. {offer}"
        raise Refusal(404, "model_not_found", message, param="model")

    def _stored(self) -> dict[str, Path]:
        return list_models(self._store) if self._store else {}
