"""What a store holds, where it came from, and how to remove it. This needs no network."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from rkagent_server.hub.choice import CHECKPOINT_SETTINGS, CHECKPOINTS
from rkagent_server.hub.files import PART, StoreError
from rkagent_server.models.encoders import find_encoder
from rkagent_server.models.store import list_models
from rkagent_server.prompt.files import FILE_NAMES
from rkagent_server.values.pooling import MODULES, POOLING
from rkagent_server.values.textfiles import read_file

RECORD = ".origin.json"
_UNFINISHED = ".pulling-"
_COMPANIONS = (*FILE_NAMES, *CHECKPOINT_SETTINGS, CHECKPOINTS[1], MODULES, RECORD)


@dataclass(frozen=True)
class Origin:
    """The record that a pull leaves in a model's folder."""

    repository: str
    commit: str
    file: str
    asked: list[str | None]  # the command's own words, by which it is known again offline
    weights: dict[str, str]  # each file's name and digest
    companions: dict[str, str]
    version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        with suppress(ValueError, TypeError):
            origin = cls(**read_file(folder / RECORD, json.loads))
            if isinstance(origin.weights, dict) and isinstance(origin.companions, dict):
                return origin
        return None

    def write(self, folder: Path) -> None:
        (folder / RECORD).write_text(json.dumps(asdict(self), indent=2) + "\n")


@dataclass(frozen=True)
class StoredModel:
    name: str
    path: Path  # the file, or a checkpoint's folder
    format: str
    size: int
    origin: Origin | None


def stored_models(store: Path) -> list[StoredModel]:
    """The models that the daemon would serve."""
    _check_readable(store)
    models = []
    for name, path in list_models(store).items():
        folder, weights = _folder_of(path), _weights_of(path)
        origin = Origin.read(folder)
        is_pulled = origin is not None and all(file.name in origin.weights for file in weights)
        kind = "safetensors" if path.is_dir() else path.suffix[1:].lower()
        models.append(StoredModel(name, path, kind, _size(weights), origin if is_pulled else None))
    return models


def unfinished_pulls(store: Path) -> dict[str, int]:
    """Each one's name, with the bytes that it holds."""
    folders = sorted(path for path in store.glob(f"{_UNFINISHED}*") if not path.is_symlink())
    return {f.name.removeprefix(_UNFINISHED): _size(list(f.glob("new/[!.]*"))) for f in folders}


def work_folder(store: Path, name: str) -> Path:
    return store / f"{_UNFINISHED}{name}"


@contextmanager
def locked(work: Path) -> Iterator[None]:
    """Keep other processes out of a pull's folder."""
    descriptor = os.open(work, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            name = work.name.removeprefix(_UNFINISHED)
            raise StoreError(f"Another process is pulling {name}.") from None
        yield
    finally:
        os.close(descriptor)


def remove(store: Path, name: str) -> Path | None:
    """Delete a model, and any unfinished pull of it. Gives its folder, if other files keep that.

    The name is only looked up, never joined to a path, so it cannot lead out of the store.
    """
    _check_readable(store)
    models, unfinished = list_models(store), unfinished_pulls(store)
    if name not in models and name not in unfinished:
        names = tuple({**models, **unfinished})
        raise StoreError(f"{store} has no model {name!r}.{' It has:' if names else ''}", names)
    if name in unfinished:
        with locked(work := work_folder(store, name)):
            shutil.rmtree(work)
    if name not in models:
        return None
    folder = _folder_of(models[name])
    is_shared = folder == store or sum(_folder_of(path) == folder for path in models.values()) > 1
    if folder != store and folder.is_symlink():
        if is_shared:
            raise StoreError(f"{folder} is a link to several models. Delete the link or the file.")
        folder.unlink()
        return None
    encoder = find_encoder(models[name])
    for file in _weights_of(models[name]):
        file.unlink()
    if is_shared:
        return None
    # Not the whole tree: a folder that somebody made by hand may hold anything.
    for companion in _COMPANIONS:
        (folder / companion).unlink(missing_ok=True)
    if encoder and encoder.parent == folder:
        encoder.unlink()
    if not (pooling := folder / POOLING).parent.is_symlink():
        with suppress(OSError):
            pooling.unlink()
            pooling.parent.rmdir()
    if any(folder.iterdir()):
        return folder
    folder.rmdir()
    return None


def _check_readable(store: Path) -> None:
    """Raise the OSError that the daemon's listing would take for an empty store."""
    with suppress(FileNotFoundError):
        os.scandir(store).close()


def _folder_of(model: Path) -> Path:
    return model if model.is_dir() else model.parent


def _weights_of(model: Path) -> list[Path]:
    if model.is_dir():
        return sorted(model.glob("*.safetensors"))
    if not PART.search(model.name):
        return [model]
    whole = PART.sub(r"-\2", model.name)
    parts = (path for path in model.parent.iterdir() if PART.search(path.name))
    return sorted(path for path in parts if PART.sub(r"-\2", path.name) == whole)


def _size(files: list[Path]) -> int:
    size = 0
    for file in files:
        with suppress(OSError):
            size += file.stat().st_size
    return size
