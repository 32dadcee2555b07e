"""A folder of models, as it is at this moment."""

import os
import re
from contextlib import suppress
from pathlib import Path

from rkagent_server.values.pooling import MODULES
from rkagent_server.values.text import well_formed

_WEIGHTS = (".rkllm", ".gguf")
# The later parts of a split GGUF file, and a vision encoder, are no models of their own.
_NO_MODEL = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$|(^|[-_.])mmproj", re.IGNORECASE)
_GGUF_SETTINGS_BYTES = 2**15  # a model's settings come first, before its vocabulary
_FIRST_PART = re.compile(r"-00001-of-\d{5}$")


def default_store() -> Path:
    """Where `rkagent pull` puts models, and the daemon looks, unless told otherwise."""
    base = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    return Path(base, "rkagent/models")


def list_models(store: Path) -> dict[str, Path]:
    """Each model's name, with its file or its checkpoint folder, in order of name.

    A bare file is named by its stem, and a folder with one model by the folder's name.
    """
    found: dict[str, Path] = {}
    for entry in _entries(store):
        if entry.is_file():
            files = [entry] if _is_model(entry) else []
        else:
            inside = _entries(entry)
            files = [path for path in inside if _is_model(path) and path.is_file()]
            if not files and any(path.suffix == ".safetensors" for path in inside):
                files = [entry]
        for path in files:
            named_by_folder = len(files) == 1 and entry.is_dir()
            name = entry.name if named_by_folder else _FIRST_PART.sub("", path.stem)
            found[well_formed(str(path.relative_to(store)) if name in found else name)] = path
    return dict(sorted(found.items()))


def own_folder(model: Path) -> Path | None:
    """The folder whose files are surely about this model: one of its name, or one it has alone."""
    if model.name and os.path.isdir(named := model.with_suffix("")):  # noqa: PTH112 (never raises)
        return named
    others = [path for path in _entries(model.parent) if _is_model(path) and path != model]
    return None if others else model.parent


def is_embedding_model(model: Path) -> bool:
    """Tell a model for embeddings from one for chat, without loading it."""
    if model.suffix.lower() == ".gguf":
        with suppress(OSError), model.open("rb") as file:
            return b".pooling_type" in file.read(_GGUF_SETTINGS_BYTES)
        return False
    folder = model if model.suffix.lower() != ".rkllm" else own_folder(model)
    stated = folder is not None and os.path.exists(folder / MODULES)  # noqa: PTH110 (never raises)
    # Nothing can be read from a .rkllm file itself.
    return stated or (model.suffix.lower() == ".rkllm" and "embed" in model.name.lower())


def _entries(folder: Path) -> list[Path]:
    """Hidden names are left out, since unfinished downloads have them. NPU files come first."""
    with suppress(OSError):
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
        readable = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (never raises)
        return sorted(readable, key=lambda path: (path.suffix.lower() != ".rkllm", path.name))
    return []


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in _WEIGHTS and not _NO_MODEL.search(path.name)
