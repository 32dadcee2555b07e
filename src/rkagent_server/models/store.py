"""A folder of models, as it is at this moment."""

import os
import re
from contextlib import suppress
from pathlib import Path

from rkagent_server.values.text import well_formed

_WEIGHTS = (".rkllm", ".gguf")
# The later parts of a split GGUF file, and a vision encoder, are no models of their own.
_NO_MODEL = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$|(^|[-_.])mmproj", re.IGNORECASE)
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


def _entries(folder: Path) -> list[Path]:
    """Hidden names are left out, since unfinished downloads have them. NPU files come first."""
    with suppress(OSError):
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
        readable = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (never raises)
        return sorted(readable, key=lambda path: (path.suffix.lower() != ".rkllm", path.name))
    return []


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in _WEIGHTS and not _NO_MODEL.search(path.name)
